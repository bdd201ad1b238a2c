//! `matip recv`: receives messages, and acknowledges each only once it is written out.

mod folder;

use std::borrow::Cow;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use matip_client::{Client, Error, Received, Settings, Socket, is_readable};
use matip_common::text;
use matip_wire::charset::Charset;
use matip_wire::matip::{self, Packet};
use tracing::{info, warn};

use self::folder::Folder;
use super::{coding, count, message, session};

/// The most messages that are written out and acknowledged together. With `--out`, each holds a file open meanwhile.
const BATCH: usize = 256;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("peer").required(true))]
pub struct Args {
    /// Connect to this peer and open a session; the port is 351 if left out
    #[arg(long, value_name = "HOST:PORT", group = "peer")]
    from: Option<String>,
    /// Wait here for peers to open sessions, one at a time
    #[arg(long, value_name = "ADDRESS:PORT", group = "peer")]
    listen: Option<String>,
    #[command(flatten)]
    session: session::Args,
    /// Stop after this many messages, and fail with fewer
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    count: Option<u32>,
    /// Stop when no message has come for this long, such as 5s
    #[arg(long, value_name = "TIME", value_parser = session::parse_timeout)]
    timeout: Option<Duration>,
    /// Save each message in a numbered file here, and print the file's name
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Print one JSON object for each message
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let folder = args.out.as_deref().map(|dir| Folder::open(dir).with_context(|| cannot_save(dir)));
    let (folder, mut settings) = (folder.transpose()?, args.session.settings()?);
    settings.timeout = settings.timeout.min(args.timeout.unwrap_or(Duration::MAX));
    let mut receiver = MessageSink {
        args: &args,
        charset: settings.charset,
        folder,
        received: 0,
        idle_since: Instant::now(),
    };
    if let Some(address) = args.listen.as_ref().filter(|_| args.session.is_udp()) {
        receiver.listen_udp(address, settings)?;
    } else if let Some(address) = &args.listen {
        receiver.listen(address, settings)?;
    } else if let Some(peer) = &args.from {
        let mut client = args.session.open(peer, settings)?;
        info!("session open with {peer}");
        match receiver.drain(&mut client)? {
            None => receiver.close(client)?,
            Some(Error::Closed(0)) => info!("the peer closed the session"),
            Some(error) => bail!("{error}, after {}", count(receiver.received, "message")),
        }
    }
    let (received, wanted) = (receiver.received, args.count.unwrap_or(0) as usize);
    ensure!(received >= wanted, "only {received} of {} arrived", count(wanted, "message"));
    Ok(())
}

struct MessageSink<'a> {
    args: &'a Args,
    charset: Option<&'a Charset>,
    folder: Option<Folder>,
    received: usize,
    idle_since: Instant,
}

impl MessageSink<'_> {
    /// How many more messages are wanted.
    fn wanted(&self) -> usize {
        self.args.count.map_or(usize::MAX, |count| (count as usize).saturating_sub(self.received))
    }

    fn deadline(&self) -> Option<Instant> {
        self.args.timeout.map(|timeout| self.idle_since + timeout)
    }

    /// Waits for a connection or a datagram. Returns false once the timeout has been reached.
    fn wait_for_peer(&self, socket: impl AsFd) -> io::Result<bool> {
        while self.deadline().is_none_or(|deadline| Instant::now() < deadline) {
            if is_readable(&socket, self.deadline())? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Serves one TCP peer after another. A peer's error ends its session, not the command.
    fn listen(&mut self, address: &str, settings: Settings) -> anyhow::Result<()> {
        let tls = self.args.session.tls.for_listening()?;
        let listener = TcpListener::bind(&session::resolve(address)?[..])
            .with_context(|| format!("cannot listen on {address}"))?;
        info!("listening on {}", listener.local_addr()?);
        while self.wait_for_peer(&listener)? {
            let (stream, peer) = listener.accept().context("cannot accept a connection")?;
            let socket = match &tls {
                Some((own, client)) => Socket::accept_tls(stream, own, client.as_ref(), settings.timeout),
                None => Ok(stream.into()),
            };
            if self.serve(socket.and_then(|socket| Client::accept(socket, settings)), peer)? {
                break;
            }
        }
        Ok(())
    }

    /// Serves one UDP peer after another. The socket is connected to each in turn, which keeps the others out meanwhile.
    fn listen_udp(&mut self, address: &str, settings: Settings) -> anyhow::Result<()> {
        let bind =
            |at: &[SocketAddr]| UdpSocket::bind(at).with_context(|| format!("cannot listen on {address}"));
        let mut socket = bind(&session::resolve(address)?)?;
        let (local, mut datagram) = (socket.local_addr()?, vec![0; 1 << 16]);
        info!("listening on {local}");
        while self.wait_for_peer(&socket)? {
            let (length, peer) = socket.peek_from(&mut datagram)?;
            if !matches!(matip::decode(&datagram[..length]), Ok(Some((Packet::Open(_), _))))
                || socket.connect(peer).is_err()
            {
                socket.recv(&mut datagram)?;
            } else if self.serve(Client::accept(socket, settings), peer)? {
                break;
            } else {
                socket = bind(&[local])?;
            }
        }
        Ok(())
    }

    /// Receives from one peer. Returns whether the count or the timeout has been reached.
    fn serve(&mut self, accepted: Result<Client, Error>, peer: SocketAddr) -> anyhow::Result<bool> {
        let mut session = accepted.inspect_err(|error| warn!("{peer}: {error}"));
        while let Ok(mut client) = session {
            info!("session open with {peer}");
            session = match self.drain(&mut client)? {
                None => return self.close(client).map(|()| true),
                Some(Error::Closed(_)) if self.args.session.is_udp() => break,
                Some(Error::Closed(_)) => client.accept_again(),
                Some(error) => Err(error).inspect_err(|error| warn!("{peer}: {error}")),
            };
        }
        Ok(false)
    }

    /// Receives until the count or the timeout is reached, or else says what ended the session.
    fn drain(&mut self, client: &mut Client) -> anyhow::Result<Option<Error>> {
        while self.wanted() > 0 {
            let batch = match client.receive_many(self.wanted().min(BATCH), self.deadline()) {
                Ok(batch) if !batch.is_empty() => batch,
                other => return Ok(other.err()),
            };
            self.write_out(&batch)?;
            if let Err(error) = client.acknowledge_all(&batch) {
                let messages = count(batch.len(), "message");
                warn!("{messages} written out but not acknowledged, and will come again: {error}");
            }
        }
        Ok(None)
    }

    fn close(&mut self, client: Client) -> anyhow::Result<()> {
        client.close(|late| {
            if late.serial.is_some() {
                return Ok(());
            }
            warn!("one more message was under way; without BATAP it will not come again, so it is kept");
            self.write_out(&[late])
        })
    }

    fn write_out(&mut self, batch: &[Received]) -> anyhow::Result<()> {
        match &mut self.folder {
            None => show(batch, self.charset, self.args.json)?,
            Some(folder) => {
                let texts = Vec::from_iter(batch.iter().map(|received| to_text(received, self.charset)));
                let marks = batch.iter().map(|received| received.possible_duplicate);
                let paths = folder.save(texts.iter().map(|text| &**text).zip(marks));
                let paths = paths.with_context(|| cannot_save(&folder.path))?;
                for ((received, text), path) in batch.iter().zip(&texts).zip(paths) {
                    let mut line = message::name(&path);
                    if self.args.json {
                        let mut object = to_json(received, text);
                        object["file"] = line.into();
                        line = object.to_string();
                    }
                    super::print(line)?;
                }
            }
        }
        self.received += batch.len();
        self.idle_since = Instant::now();
        Ok(())
    }
}

/// Writes messages to standard output. A closed pipe is a failure here, since this is the only copy.
pub fn show(batch: &[Received], charset: Option<&Charset>, json: bool) -> anyhow::Result<()> {
    let is_terminal = io::stdout().is_terminal();
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let write = |received: &Received| {
        let text = to_text(received, charset);
        if received.possible_duplicate && !json {
            out.flush()?;
            warn!("the next message is a possible duplicate");
        }
        if json {
            serde_json::to_writer(&mut out, &to_json(received, &text))?;
        } else if is_terminal {
            write_printable(&text, &mut out)?;
        } else {
            out.write_all(&text)?;
        }
        writeln!(out)
    };
    let written = batch.iter().try_for_each(write).and_then(|()| out.flush());
    written.context("cannot write a message to standard output")
}

fn write_printable(message: &[u8], out: &mut impl Write) -> io::Result<()> {
    let mut unframed = message.to_vec();
    unframed.retain(|byte| !matches!(byte, 0x01..=0x03 | 0x1F));
    text::printable_lines(unframed.trim_ascii()).try_for_each(|line| writeln!(out, "{line}"))
}

fn to_text<'a>(received: &'a Received, charset: Option<&Charset>) -> Cow<'a, [u8]> {
    let Some(charset) = charset else { return Cow::Borrowed(&received.message) };
    let (text, replaced) = coding::to_text(charset, &received.message);
    if replaced > 0 {
        let bytes = count(replaced, "byte");
        warn!("`?` replaces {bytes} that the coding's table lacks; --json shows what arrived");
    }
    text.into()
}

fn to_json(received: &Received, text: &[u8]) -> serde_json::Value {
    let mut object = message::to_json(text);
    object["possible_duplicate"] =
        (received.possible_duplicate || object["possible_duplicate"] == true).into();
    object["hex"] = text::hex(&received.message).into();
    object
}

fn cannot_save(dir: &Path) -> String {
    format!("cannot save messages in {}", message::name(dir))
}
