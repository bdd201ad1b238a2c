//! As much of the NATS client protocol as the generator needs. With JetStream, session `i` asks for
//! acknowledgements on `r.i`.

use anyhow::{Context, Result, bail, ensure};
use matip_lab::bench::protocol::{Protocol, ProtocolEvent};

use super::subjects::SessionSubjects;

/// Without headers, checks or `+OK`, the server has the least to do.
pub const CONNECT: &str = "CONNECT {\"verbose\":false,\"pedantic\":false}\r\n";
/// The longest line is the server's `INFO`, of a few hundred bytes.
const LINE_BYTES: usize = 4096;
const PAYLOAD_BYTES: usize = 1 << 20;

pub struct Client {
    /// The SUB lines.
    subscribe: String,
    /// The PUB line that precedes each message, and the index of the next.
    publish: Vec<String>,
    next: usize,
    /// With JetStream, the most messages that may be unacknowledged.
    window: Option<u32>,
    unacknowledged: u32,
}

impl Client {
    pub fn new(session: u32, subjects: &SessionSubjects, window: Option<u32>) -> Client {
        let reply = window.map(|_| format!("r.{session}"));
        let subscriptions = subjects.subscribed.iter().chain(&reply).zip(1..);
        let subscribe = subscriptions.map(|(subject, id)| format!("SUB {subject} {id}\r\n")).collect();
        let reply = reply.map_or(String::new(), |reply| format!(" {reply}"));
        let publish =
            subjects.published.iter().map(|(subject, size)| format!("PUB {subject}{reply} {size}\r\n"));
        Client { subscribe, publish: publish.collect(), next: 0, window, unacknowledged: 0 }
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

/// Parses the payload's size from `subject subscription [reply] size`.
fn payload_size(fields: &[u8]) -> Option<usize> {
    let (rest, digits) = fields.split_at(fields.iter().rposition(|&byte| byte == b' ')?);
    let size = str::from_utf8(&digits[1..]).ok()?.parse().ok()?;
    (rest.iter().rev().any(|&byte| byte == b' ') && size <= PAYLOAD_BYTES).then_some(size)
}

impl Protocol for Client {
    fn open(&mut self, out: &mut Vec<u8>) {
        // The PONG shows that the subscriptions are in place.
        out.extend(format!("{CONNECT}{}PING\r\n", self.subscribe).bytes());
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
        let size = payload_size(fields).with_context(unexpected)?;
        let Some(body) = rest.get(..size + 2) else { return Ok(None) };
        let payload = body.strip_suffix(b"\r\n").context("nats-server sent a payload of another size")?;
        let event = match fields[0] {
            b'm' => ProtocolEvent::Message(payload),
            b'r' => self.acknowledge(payload)?,
            _ => bail!(unexpected()),
        };
        Ok(Some((event, line.len() + body.len())))
    }

    fn may_send(&self) -> bool {
        self.window.is_none_or(|window| self.unacknowledged < window)
    }

    fn send(&mut self, message: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(self.publish[self.next].as_bytes());
        self.next = if self.next + 1 == self.publish.len() { 0 } else { self.next + 1 };
        out.extend_from_slice(message);
        out.extend_from_slice(b"\r\n");
        self.unacknowledged += u32::from(self.acknowledges());
    }

    fn acknowledges(&self) -> bool {
        self.window.is_some()
    }
}
