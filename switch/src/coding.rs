//! The coding of a command's session or file. People get and give text; a code page's national characters are UTF-8.

use std::path::PathBuf;

use anyhow::anyhow;
use matip_config::CodingName;
use matip_wire::charset::{Charset, PADDING, REPLACEMENT, text_range};
use matip_wire::matip::Coding;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// ascii, ebcdic (which is ebcdic-037), ebcdic-500, baudot or ipars
    #[arg(long, value_name = "NAME", default_value = "ascii")]
    coding: CodingName,
    /// The coding's own table; baudot and ipars need one
    #[arg(long, value_name = "FILE")]
    coding_table: Option<PathBuf>,
}

impl Args {
    /// A command has one coding, which lasts as long as it does.
    pub fn load(&self) -> anyhow::Result<(Coding, Option<&'static Charset>)> {
        let charset = self
            .coding
            .charset(self.coding_table.as_deref(), "--coding-table")
            .map_err(|cause| anyhow!(cause))?;
        Ok((self.coding.coding, charset.map(|charset| &*Box::leak(Box::new(charset)))))
    }
}

/// The bytes as text, and how many of them stand for nothing.
pub fn to_text(charset: &Charset, bytes: &[u8]) -> (Vec<u8>, usize) {
    let (mut text, mut replaced) = (Vec::with_capacity(bytes.len()), 0);
    let mut ascii = Vec::from_iter(bytes.iter().map(|&code| charset.read(code)));
    charset.restore_padding(bytes, &mut ascii);
    for (&code, byte) in bytes.iter().zip(ascii) {
        if byte == PADDING && charset.is_unread_padding(code) {
            // A blank is padding in every coding, so the text can be sent again.
            text.push(b' ');
        } else if let Some(character) = charset.national_character(code) {
            text.extend(character.encode_utf8(&mut [0; 4]).bytes());
        } else {
            replaced += usize::from(byte == REPLACEMENT && code != charset.write(REPLACEMENT));
            text.push(byte);
        }
    }
    (text, replaced)
}

/// The message in the coding, and how many characters that lacks.
pub fn from_text(charset: &Charset, message: &[u8]) -> (Vec<u8>, usize) {
    let (text, mut bytes) = (text_range(message), Vec::with_capacity(message.len()));
    let mut replaced = charset.write_envelope(&message[..text.start], &mut bytes);
    let mut put = |code: Option<u8>| {
        replaced += usize::from(code.is_none());
        bytes.push(code.unwrap_or(charset.write(REPLACEMENT)));
    };
    if charset.national_code('A').is_some() {
        for chunk in message[text.clone()].utf8_chunks() {
            chunk.valid().chars().for_each(|character| put(charset.national_code(character)));
            // What is not UTF-8 was saved as ISO 8859-1.
            chunk.invalid().iter().for_each(|&byte| put(charset.code(byte)));
        }
    } else {
        message[text.clone()].iter().for_each(|&byte| put(charset.code(byte)));
    }
    replaced += charset.write_envelope(&message[text.end..], &mut bytes);
    (bytes, replaced)
}
