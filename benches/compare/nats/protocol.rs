//! As much of the NATS client protocol as the generator needs. Session `i` subscribes to `m.i` and publishes to
//! its partner's subject. With JetStream it asks for acknowledgements on `r.i`.

use anyhow::{Context, Result, bail, ensure};
use matip_lab::bench::protocol::{Protocol, ProtocolEvent};

/// Without headers, checks or `+OK`, the server has the least to do.
pub const CONNECT: &str = "CONNECT {\"verbose\":false,\"pedantic\":false}\r\n";
/// The longest line is the server's `INFO`, of a few hundred bytes.
const LINE_BYTES: usize = 4096;
const PAYLOAD_BYTES: usize = 1 << 20;

pub struct Client {
    session: u32,
    /// The PUB line that precedes each message.
    publish: Vec<u8>,
    /// With JetStream, the most messages that may be unacknowledged.
    window: Option<u32>,
    unacknowledged: u32,
}

impl Client {
    /// Every message is `message_bytes` long.
    pub fn new(session: u32, message_bytes: usize, window: Option<u32>) -> Client {
        let reply = window.map_or(String::new(), |_| format!(" r.{session}"));
        let publish = format!("PUB m.{}{reply} {message_bytes}\r\n", session ^ 1).into_bytes();
        Client { session, publish, window, unacknowledged: 0 }
    }

    fn acknowledge(&mut self, answer: &[u8]) -> Result<ProtocolEvent<'static>> {
        // A refusal starts with its "error" field.
        let is_stored = answer.starts_with(b"{\"stream\":");
        ensure!(is_stored, "JetStream refused a message: {}", answer.escape_ascii());
        self.unacknowledged =
            self.unacknowledged.checked_sub(1).context("JetStream acknowledged more than was sent")?;
        Ok(ProtocolEvent::Accepted(1))
    }
}

/// Parses the subscription and the payload's size from `subject subscription [reply] size`.
fn delivery(fields: &[u8]) -> Option<(&[u8], usize)> {
    let mut fields = fields.split(|&byte| byte == b' ');
    let (subscription, size) = (fields.nth(1)?, fields.next_back()?);
    let size = str::from_utf8(size).ok()?.parse().ok()?;
    (size <= PAYLOAD_BYTES).then_some((subscription, size))
}

impl Protocol for Client {
    fn open(&mut self, out: &mut Vec<u8>) {
        let session = self.session;
        let answers = self.window.map_or(String::new(), |_| format!("SUB r.{session} 2\r\n"));
        // The PONG shows that the subscriptions are in place.
        out.extend(format!("{CONNECT}SUB m.{session} 1\r\n{answers}PING\r\n").bytes());
    }

    fn read<'a>(&mut self, input: &'a [u8], out: &mut Vec<u8>) -> Result<Option<(ProtocolEvent<'a>, usize)>> {
        let Some(end) = memchr::memchr(b'\n', input) else {
            ensure!(input.len() <= LINE_BYTES, "nats-server sent a line of over {LINE_BYTES} bytes");
            return Ok(None);
        };
        let (line, rest) = input.split_at(end + 1);
        let text = line.trim_ascii_end();
        let unexpected = || format!("nats-server sent: {}", text.escape_ascii());
        let Some(fields) = text.strip_prefix(b"MSG ") else {
            match text {
                b"PONG" => return Ok(Some((ProtocolEvent::Opened, line.len()))),
                b"PING" => out.extend_from_slice(b"PONG\r\n"),
                _ if text.starts_with(b"INFO ") => {}
                _ => bail!(unexpected()),
            }
            return Ok(Some((ProtocolEvent::Nothing, line.len())));
        };
        let (subscription, size) = delivery(fields).with_context(unexpected)?;
        let Some(body) = rest.get(..size + 2) else { return Ok(None) };
        let payload = body.strip_suffix(b"\r\n").context("nats-server sent a payload of another size")?;
        let event = match subscription {
            b"1" => ProtocolEvent::Message(payload),
            b"2" => self.acknowledge(payload)?,
            _ => bail!(unexpected()),
        };
        Ok(Some((event, line.len() + body.len())))
    }

    fn may_send(&self) -> bool {
        self.window.is_none_or(|window| self.unacknowledged < window)
    }

    fn send(&mut self, message: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(&self.publish);
        out.extend_from_slice(message);
        out.extend_from_slice(b"\r\n");
        self.unacknowledged += u32::from(self.acknowledges());
    }

    fn acknowledges(&self) -> bool {
        self.window.is_some()
    }
}
