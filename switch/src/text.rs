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
