//! Protects the records of one direction, in place: RFC 8446, 5.2 for TLS 1.3, and RFC 5288 and RFC 7905 for TLS 1.2.

use ring::aead::{self, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use rustls::{ConnectionTrafficSecrets, ContentType};

use crate::TlsError;

pub const HEADER_BYTES: usize = 5;
pub const MAX_CONTENT_BYTES: usize = 16 << 10;
pub const MAX_RECORD_BYTES: usize = HEADER_BYTES + MAX_CONTENT_BYTES + 2048;
const TAG_BYTES: usize = 16;
/// With AES-GCM in TLS 1.2, a record begins with this much of the end of its nonce.
const EXPLICIT_NONCE_BYTES: usize = 8;
const APPLICATION_DATA: u8 = 23;

/// The length of the record that begins with `header`. If no record can begin like that, it is the length of the header
/// alone, so that the reader fails at once.
#[inline]
pub fn length(header: &[u8; HEADER_BYTES]) -> usize {
    let length = HEADER_BYTES + usize::from(u16::from_be_bytes([header[3], header[4]]));
    if matches!(header, [20..=23, 3, ..]) && length <= MAX_RECORD_BYTES { length } else { HEADER_BYTES }
}

#[inline]
fn header(kind: u8, length: usize) -> [u8; HEADER_BYTES] {
    let [high, low] = (length as u16).to_be_bytes();
    [kind, 3, 3, high, low]
}

pub struct RecordKey {
    key: LessSafeKey,
    iv: [u8; NONCE_LEN],
    /// The number of the next record. No two records share one, which keeps their nonces apart.
    sequence: u64,
    is_tls13: bool,
    explicit_nonce_bytes: usize,
}

impl RecordKey {
    pub fn new(
        (sequence, secrets): (u64, ConnectionTrafficSecrets),
        is_tls13: bool,
    ) -> Result<Self, TlsError> {
        let (algorithm, key, iv, explicit) = match secrets {
            ConnectionTrafficSecrets::Aes128Gcm { key, iv } => (&aead::AES_128_GCM, key, iv, !is_tls13),
            ConnectionTrafficSecrets::Aes256Gcm { key, iv } => (&aead::AES_256_GCM, key, iv, !is_tls13),
            ConnectionTrafficSecrets::Chacha20Poly1305 { key, iv } => {
                (&aead::CHACHA20_POLY1305, key, iv, false)
            }
            _ => return Err(TlsError::Incompatible),
        };
        let key = LessSafeKey::new(UnboundKey::new(algorithm, key.as_ref()).or(Err(TlsError::Incompatible))?);
        let iv = iv.as_ref().try_into().or(Err(TlsError::Incompatible))?;
        let explicit_nonce_bytes = if explicit { EXPLICIT_NONCE_BYTES } else { 0 };
        Ok(RecordKey { key, iv, sequence, is_tls13, explicit_nonce_bytes })
    }

    #[inline]
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    pub fn is_tls13(&self) -> bool {
        self.is_tls13
    }

    /// Uses up a sequence number. Returns it and its nonce.
    #[inline]
    fn next_nonce(&mut self) -> ([u8; 8], [u8; NONCE_LEN]) {
        let (sequence, mut nonce) = (self.sequence, self.iv);
        self.sequence += 1;
        let end = nonce.last_chunk_mut().expect("a nonce is longer than a sequence number");
        *end = (u64::from_be_bytes(*end) ^ sequence).to_be_bytes();
        (sequence.to_be_bytes(), nonce)
    }

    /// Appends a record to `out`. The content has at most [`MAX_CONTENT_BYTES`].
    #[inline]
    pub fn seal(&mut self, kind: ContentType, content: &[u8], out: &mut Vec<u8>) {
        let (kind, (sequence, nonce)) = (u8::from(kind), self.next_nonce());
        let start = out.len() + HEADER_BYTES + self.explicit_nonce_bytes;
        let unique = Nonce::assume_unique_for_key(nonce);
        let tag = if self.is_tls13 {
            let header = header(APPLICATION_DATA, content.len() + 1 + TAG_BYTES);
            out.extend_from_slice(&header);
            out.extend_from_slice(content);
            out.push(kind);
            self.key.seal_in_place_separate_tag(unique, Aad::from(header), &mut out[start..])
        } else {
            out.extend_from_slice(&header(kind, self.explicit_nonce_bytes + content.len() + TAG_BYTES));
            out.extend_from_slice(&nonce[NONCE_LEN - self.explicit_nonce_bytes..]);
            out.extend_from_slice(content);
            self.key.seal_in_place_separate_tag(
                unique,
                tls12_aad(sequence, kind, content.len()),
                &mut out[start..],
            )
        };
        out.extend_from_slice(&tag.expect("a record is within the cipher's limit").as_ref()[..TAG_BYTES]);
    }

    /// Decrypts a whole record, and returns its content.
    #[inline]
    pub fn open<'a>(&mut self, record: &'a mut [u8]) -> Result<(ContentType, &'a [u8]), TlsError> {
        let (sequence, mut nonce) = self.next_nonce();
        let (&mut header, body) = record.split_first_chunk_mut::<HEADER_BYTES>().ok_or(TlsError::Damaged)?;
        let (kind, content) = if self.is_tls13 {
            let opened = self.key.open_in_place(Nonce::assume_unique_for_key(nonce), Aad::from(header), body);
            let padded = opened.or(Err(TlsError::Damaged))?;
            let is_valid = header[0] == APPLICATION_DATA && padded.len() <= MAX_CONTENT_BYTES + 1;
            let end = padded.iter().rposition(|&byte| byte != 0).filter(|_| is_valid);
            end.map(|end| (padded[end], &padded[..end])).ok_or(TlsError::Misbehaved)?
        } else {
            let (explicit, body) =
                body.split_at_mut_checked(self.explicit_nonce_bytes).ok_or(TlsError::Damaged)?;
            nonce[NONCE_LEN - explicit.len()..].copy_from_slice(explicit);
            let length = body.len().checked_sub(TAG_BYTES).filter(|_| header[1..3] == [3, 3]);
            let aad = tls12_aad(sequence, header[0], length.ok_or(TlsError::Damaged)?);
            let opened = self.key.open_in_place(Nonce::assume_unique_for_key(nonce), aad, body);
            (header[0], &*opened.or(Err(TlsError::Damaged))?)
        };
        if content.len() > MAX_CONTENT_BYTES { Err(TlsError::Misbehaved) } else { Ok((kind.into(), content)) }
    }
}

/// The additional data of RFC 5246, 6.2.3.3.
#[inline]
fn tls12_aad(sequence: [u8; 8], kind: u8, content_bytes: usize) -> Aad<[u8; 13]> {
    let mut bytes = [0; 13];
    bytes[..8].copy_from_slice(&sequence);
    bytes[8..].copy_from_slice(&header(kind, content_bytes));
    Aad::from(bytes)
}
