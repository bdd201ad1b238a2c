//! MATIP, BATAP and the Type B envelope, from bytes to values and back.
//!
//! Nothing here does I/O or knows of links. The parsers of what is on the wire borrow from their input and do not
//! allocate.
//!
//! ```
//! use matip_wire::{envelope::Envelope, matip};
//!
//! let stream = b"\x01\x00\x00\x1bQU LHRKKZZ\n.OSLKLZZ\nMVT";
//! let Some((matip::Packet::Data(message), _length)) = matip::decode(stream)? else { panic!() };
//! let envelope = Envelope::parse(message)?;
//! assert_eq!(envelope.origin().as_str(), "OSLKLZZ");
//! assert_eq!(envelope.text(), b"MVT");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

mod address;
pub mod batap;
pub mod charset;
pub mod datagram;
pub mod envelope;
pub mod file;
pub mod matip;
mod pattern;
mod priority;
pub mod sitatex;

#[cfg(test)]
mod tests;

pub use address::{Address, AddressError};
pub use pattern::{Pattern, PatternError};
pub use priority::{Priority, PriorityCode, PriorityCodeError, PriorityTable};
