//! Text as editors save it, and as terminals may safely show it.

/// A file looks like UTF-16, but is not.
#[derive(Debug, thiserror::Error)]
#[error("the file starts as UTF-16, but is damaged; save it as UTF-8")]
pub struct DamagedUtf16;

/// Drops a byte-order mark and turns UTF-16 into UTF-8. Any other bytes stay as they are.
pub fn to_plain(bytes: Vec<u8>) -> Result<Vec<u8>, DamagedUtf16> {
    let (body, unit): (_, fn([u8; 2]) -> u16) = match &bytes[..] {
        [0xEF, 0xBB, 0xBF, body @ ..] => return Ok(body.to_vec()),
        [0xFF, 0xFE, body @ ..] | body @ [1..0x80, 0, 1..0x80, 0, ..] => (body, u16::from_le_bytes),
        [0xFE, 0xFF, body @ ..] | body @ [0, 1..0x80, 0, 1..0x80, ..] => (body, u16::from_be_bytes),
        _ => return Ok(bytes),
    };
    let (pairs, []) = body.as_chunks() else { return Err(DamagedUtf16) };
    let text: Result<String, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    text.map(String::into_bytes).map_err(|_| DamagedUtf16)
}

/// One line for a terminal: control characters and bytes that are not UTF-8 are written as escapes.
pub fn printable(bytes: &[u8]) -> String {
    escape(bytes, char::is_control)
}

/// A string for JSON, which escapes control characters itself: bytes that are not UTF-8 become `\xNN`.
pub fn unicode(bytes: &[u8]) -> String {
    escape(bytes, |_| false)
}

/// The known word that `word` is most likely a slip for, if one is close.
pub fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored = known.map(|known| (strsim::jaro_winkler(&word, &known.to_lowercase()), known));
    scored
        .filter(|(score, _)| *score >= 0.8)
        .max_by(|one, other| one.0.total_cmp(&other.0))
        .map(|(_, best)| best)
}

/// A word that a shell takes as it is, for a command that is shown to be copied.
pub fn shell_word(word: impl AsRef<std::ffi::OsStr>) -> String {
    let word = printable(word.as_ref().as_encoded_bytes());
    let is_plain = word.chars().all(|character| character.is_alphanumeric() || "/._-".contains(character));
    if is_plain { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// The lines of a text, each safe for a terminal.
pub fn printable_lines(bytes: &[u8]) -> impl Iterator<Item = String> {
    lines(bytes).map(printable)
}

/// The lines of a text, whichever line ends it has.
pub fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let lines = bytes.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    lines.flat_map(|line| line.split(|&byte| byte == b'\r'))
}

fn escape(bytes: &[u8], is_unsafe: impl Fn(char) -> bool) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if is_unsafe(character) {
                text.push_str(&format!("\\x{:02x}", u32::from(character)));
            } else {
                text.push(character);
            }
        }
        text.push_str(&chunk.invalid().escape_ascii().to_string());
    }
    text
}
