//! The Type B envelope: read tolerantly, written strictly. The canonical form is
//!
//! ```text
//! CR LF SOH [priority SP] addresses CR LF "." US       short address block: none, or more
//! CR LF SOH [priority SP] addresses {CR LF addresses}  normal address lines
//! CR LF "." origin [SP identity]                       origin line
//! CR LF STX text
//! CR LF ETX
//! ```

mod strict;
mod tolerant;
mod usual;
mod write;

#[cfg(test)]
mod tests;

pub(crate) use usual::Single;
pub(crate) use write::{behind_short_block, names_exactly, readdress};
pub use write::{mark_possible_duplicate, rewrite};

use super::{Address, PriorityCode};

/// The most addresses that one block may hold. Senders keep to 32.
pub const MAX_ADDRESSES: usize = 512;

const ADDRESSES_PER_LINE: usize = 8;

const SOH: u8 = 0x01;
const STX: u8 = 0x02;
const ETX: u8 = 0x03;
const US: u8 = 0x1F;

/// The parts of a message, borrowed from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope<'a> {
    short: Option<Block<'a>>,
    normal: Block<'a>,
    origin: Address,
    identity: &'a [u8],
    text: &'a [u8],
    canonical: bool,
}

/// A priority code and the addresses after it, on one line or more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block<'a> {
    code: Option<PriorityCode>,
    addresses: &'a [u8],
}

/// Why a message as a whole cannot be read, or cannot be written. Offsets count bytes from its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No well-formed address stands before the dot at this offset.
    #[error("no address of 7 or 8 letters and digits stands before the dot at byte {0}")]
    NoAddressee(usize),
    /// The text starts, or the message ends, at this offset without an origin line.
    #[error("no origin line (a dot and an address) stands before byte {0}")]
    NoOrigin(usize),
    /// The origin at this offset is not an address.
    #[error("the origin at byte {0} is not an address of 7 or 8 letters and digits")]
    MalformedOrigin(usize),
    /// The block that ends at this offset holds more than [`MAX_ADDRESSES`].
    #[error("more than {MAX_ADDRESSES} addresses stand before byte {0}")]
    TooManyAddresses(usize),
}

impl<'a> Envelope<'a> {
    /// Reads a message in any of the forms that occur in real traffic.
    pub fn parse(message: &'a [u8]) -> Result<Self, Error> {
        strict::parse(message).map_or_else(|| tolerant::parse(message), |(envelope, _)| Ok(envelope))
    }

    /// The first short address block, which names the addressees that the receiver is responsible for.
    pub fn short_block(&self) -> Option<Block<'a>> {
        self.short
    }

    /// The normal address lines, which name everyone that the message is for.
    pub fn normal_lines(&self) -> Block<'a> {
        self.normal
    }

    /// The block to route on: the short one if there is one. It holds at least one well-formed address.
    pub fn routing_block(&self) -> Block<'a> {
        self.short.unwrap_or(self.normal)
    }

    /// The priority code of the short block, or else of the normal lines.
    #[inline]
    pub fn priority_code(&self) -> Option<PriorityCode> {
        self.short.and_then(|block| block.code).or(self.normal.code)
    }

    /// Who sent the message.
    #[inline]
    pub fn origin(&self) -> Address {
        self.origin
    }

    /// The free-form rest of the origin line: usually a time, perhaps after a double signature.
    pub fn identity(&self) -> &'a [u8] {
        self.identity
    }

    /// The two characters before a slash at the start of the identity.
    pub fn double_signature(&self) -> Option<&'a [u8]> {
        let (signature, rest) = self.identity.split_at_checked(2)?;
        (rest.starts_with(b"/") && signature.iter().all(u8::is_ascii_alphanumeric)).then_some(signature)
    }

    /// The text, byte for byte, without the line end that closes it.
    pub fn text(&self) -> &'a [u8] {
        self.text
    }

    /// The text's first word after any `PDM` or `COR`, such as `MVT`, in the case that it was written in.
    /// It ends at whatever is no letter or digit, and may be empty.
    pub fn message_type(&self) -> &'a [u8] {
        let is_mark = |word: &[u8]| word.eq_ignore_ascii_case(b"PDM") || word.eq_ignore_ascii_case(b"COR");
        let word = words(self.text).find(|word| !is_mark(word)).unwrap_or_default();
        word.split(|byte| !byte.is_ascii_alphanumeric()).next().unwrap_or_default()
    }

    /// Whether the text starts with a `PDM` line, perhaps after a `COR` line.
    pub fn is_possible_duplicate(&self) -> bool {
        let lines = self.text.split(is_line_end).map(<[u8]>::trim_ascii);
        let first = { lines }.find(|line| !line.is_empty() && !line.eq_ignore_ascii_case(b"COR"));
        first.is_some_and(|line| line.eq_ignore_ascii_case(b"PDM"))
    }

    /// Whether the message is in the canonical form and has no short block, so that it can leave as it is.
    pub fn is_canonical(&self) -> bool {
        self.canonical
    }
}

impl<'a> Block<'a> {
    /// The priority code, if the block has one.
    pub fn priority_code(&self) -> Option<PriorityCode> {
        self.code
    }

    /// Every word in order, repeats included: an address, or the bytes of a malformed one.
    pub fn words(&self) -> impl Iterator<Item = Result<Address, &'a [u8]>> + use<'a> {
        words(self.addresses).map(|word| Address::parse(word).map_err(|_| word))
    }

    /// The well-formed addresses in order, repeats included.
    pub fn addresses(&self) -> impl Iterator<Item = Address> + use<'a> {
        self.words().flatten()
    }
}

fn words(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(is_gap).filter(|word| !word.is_empty())
}

/// Blanks, control characters and the bytes of a pasted no-break space alike set words apart.
fn is_gap(byte: &u8) -> bool {
    matches!(byte, 0..=b' ' | 0xC2 | 0xA0)
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}
