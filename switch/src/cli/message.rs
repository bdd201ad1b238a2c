//! Messages as the commands read them from files and describe them.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use crate::text;
use crate::wire::Address;
use crate::wire::envelope::{Block, Envelope};
use crate::wire::matip::MAX_PAYLOAD;

/// A file's name, safe for a terminal.
pub fn name(path: &Path) -> String {
    text::printable(path.as_os_str().as_encoded_bytes())
}

/// Reads the one message in a file; `-` is standard input.
pub fn read(path: &Path, max_len: usize) -> anyhow::Result<Vec<u8>> {
    // Room for the longest message as UTF-16.
    const MAX_FILE_LEN: usize = 2 * MAX_PAYLOAD + 2;
    let source: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path).context("cannot open it")?) };
    let mut bytes = Vec::new();
    source.take(MAX_FILE_LEN as u64 + 1).read_to_end(&mut bytes).context("cannot read it")?;
    let too_long = format!("the message is longer than the {max_len} bytes that a packet holds");
    ensure!(bytes.len() <= MAX_FILE_LEN, too_long);
    let message = text::to_plain(bytes)?;
    ensure!(message.len() <= max_len, too_long);
    ensure!(!message.trim_ascii().is_empty(), "it is empty");
    // A receiver drops whatever follows ETX.
    let second = memchr::memchr(0x03, &message).filter(|&etx| Envelope::parse(&message[etx + 1..]).is_ok());
    ensure!(second.is_none(), "it holds more than one message; save each in a file of its own");
    Ok(message)
}

/// The well-formed addresses of a block, each once.
pub fn addresses(block: Block<'_>) -> Vec<String> {
    let mut seen = HashSet::<Address>::new();
    block.addresses().filter(|&address| seen.insert(address)).map(|address| address.to_string()).collect()
}

pub fn malformed(block: Block<'_>) -> Vec<String> {
    block.words().filter_map(Result::err).map(text::printable).collect()
}

/// The parts of a message as a JSON object, or why it has none.
pub fn to_json(message: &[u8]) -> Value {
    let envelope = match Envelope::parse(message) {
        Ok(envelope) => envelope,
        Err(error) => return json!({ "error": error.to_string() }),
    };
    json!({
        "priority": envelope.priority_code().map(|code| code.to_string()),
        "route_to": addresses(envelope.routing_block()),
        "malformed": malformed(envelope.routing_block()),
        "addressees": addresses(envelope.normal_lines()),
        "short_block": envelope.short_block().is_some(),
        "origin": envelope.origin().as_str(),
        "double_signature": envelope.double_signature().map(text::unicode),
        "identity": text::unicode(envelope.identity()),
        "possible_duplicate": envelope.is_possible_duplicate(),
        "text": text::unicode(envelope.text()),
    })
}
