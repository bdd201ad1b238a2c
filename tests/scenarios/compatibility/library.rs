//! The public items of `matip_switch::wire`. The compiler is the test: this file stops building when one goes away
//! or changes its type. Only add to it.

#![allow(clippy::type_complexity, reason = "the types are the list")]

use std::borrow::Cow;
use std::error::Error;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::str::FromStr;

use matip_switch::wire::batap::{self, Payload, Serial, Serials};
use matip_switch::wire::charset::{self, Charset, Incomplete, Page};
use matip_switch::wire::envelope::{self, Block, Envelope};
use matip_switch::wire::matip::{self, Coding, Hld, HldError, Hlds, Open, Packet, Refusal};
use matip_switch::wire::{
    Address, AddressError, Pattern, PatternError, Priority, PriorityCode, PriorityCodeError, PriorityTable,
    file, sitatex,
};

type Bytes = &'static [u8];

macro_rules! offered {
    ($($item:expr => $type:ty;)+) => { $(const _: $type = $item;)+ };
}

fn is_error<T: Error + Send + Sync + 'static>() {}
fn is_word<T: FromStr + Display + Debug + Copy + Eq + Hash>() {}

offered! {
    is_word::<Address> => fn();
    Address::parse => fn(&[u8]) -> Result<Address, AddressError>;
    Address::as_bytes => fn(&Address) -> &[u8];
    Address::as_str => fn(&Address) -> &str;
    is_error::<AddressError> => fn();
    [AddressError::Length, AddressError::Character] => [fn(usize) -> AddressError; 2];

    is_word::<Pattern> => fn();
    Pattern::ANY => Pattern;
    Pattern::matches => fn(Pattern, Address) -> bool;
    is_error::<PatternError> => fn();
    [PatternError::Length, PatternError::Star, PatternError::Character] => [fn(usize) -> PatternError; 3];

    [Priority::Emergency, Priority::Urgent, Priority::Normal, Priority::Deferred] => [Priority; 4];
    Priority::ALL => [Priority; 4];
    Priority::index => fn(Priority) -> usize;
    Priority::name => fn(Priority) -> &'static str;
    is_word::<PriorityCode> => fn();
    PriorityCode::parse => fn(&[u8]) -> Result<PriorityCode, PriorityCodeError>;
    is_error::<PriorityCodeError> => fn();
    PriorityTable::default => fn() -> PriorityTable;
    PriorityTable::get => fn(&PriorityTable, Option<PriorityCode>) -> Priority;
    PriorityTable::set => fn(&mut PriorityTable, PriorityCode, Priority);

    matip::PORT => u16;
    [matip::HEADER_LEN, matip::MAX_PAYLOAD] => [usize; 2];
    matip::decode => fn(Bytes) -> Result<Option<(Packet<'static>, usize)>, matip::Error>;
    matip::data_header => fn(usize) -> [u8; 4];
    is_error::<matip::Error> => fn();
    [matip::Error::Version(0), matip::Error::Length(0), matip::Error::EmptyConfirm] => [matip::Error; 3];
    is_word::<Hld> => fn();
    is_error::<HldError> => fn();
    Hlds { sender: Hld(0), recipient: Hld(u16::MAX) } => Hlds;
    [Coding::Baudot, Coding::Ipars, Coding::Ascii, Coding::Ebcdic] => [Coding; 4];
    |coding, batap, gateway, hlds| Open { coding, batap, gateway, hlds } => fn(Coding, bool, bool, Option<Hlds>) -> Open;
    [Refusal::Mismatch, Refusal::Incoherent, Refusal::Protection, Refusal::UnknownSender] => [Refusal; 4];
    [Refusal::Collision, Refusal::Disabled, Refusal::AlreadyOpen, Refusal::WrongRecipient] => [Refusal; 4];
    Refusal::Other => fn(u8) -> Refusal;
    Refusal::code => fn(Refusal) -> u8;
    Packet::Data => fn(Bytes) -> Packet<'static>;
    Packet::Open => fn(Open) -> Packet<'static>;
    [Packet::BadOpen, Packet::Refuse] => [fn(Refusal) -> Packet<'static>; 2];
    [Packet::Close, Packet::Unknown] => [fn(u8) -> Packet<'static>; 2];
    [Packet::Accept, Packet::StatusQuery, Packet::StatusResponse, Packet::Stop, Packet::Resume] => [Packet<'static>; 5];
    Packet::encode => fn(&Packet<'static>, &mut Vec<u8>);

    batap::TRAILER_LEN => usize;
    batap::decode => fn(Bytes) -> Result<Payload<'static>, batap::Error>;
    batap::trailer => fn(Serial, bool) -> [u8; 4];
    batap::write_ack => fn(&[Serial], &mut Vec<u8>);
    is_error::<batap::Error> => fn();
    [batap::Error::Trailer, batap::Error::Ack] => [fn(usize) -> batap::Error; 2];
    Serial::FIRST => Serial;
    Serial::new => fn(u16) -> Option<Serial>;
    Serial::get => fn(Serial) -> u16;
    Serial::next => fn(Serial) -> Serial;
    Payload::Message { message: b"", serial: Serial::FIRST, possible_duplicate: false } => Payload<'static>;
    Payload::Ack => fn(Serials<'static>) -> Payload<'static>;
    Serials::next => fn(&mut Serials<'static>) -> Option<Serial>;
    Serials::len => fn(&Serials<'static>) -> usize;

    envelope::MAX_ADDRESSES => usize;
    envelope::rewrite => fn(&[u8], &[Address], bool, &mut Vec<u8>) -> Result<(), envelope::Error>;
    envelope::mark_possible_duplicate => fn(&mut Vec<u8>);
    is_error::<envelope::Error> => fn();
    [envelope::Error::NoAddressee, envelope::Error::NoOrigin] => [fn(usize) -> envelope::Error; 2];
    [envelope::Error::MalformedOrigin, envelope::Error::TooManyAddresses] => [fn(usize) -> envelope::Error; 2];
    envelope::Error::SecondMessage => fn(usize) -> envelope::Error;
    |payload| envelope::messages(payload).next() => fn(Bytes) -> Option<Bytes>;
    Envelope::parse => fn(Bytes) -> Result<Envelope<'static>, envelope::Error>;
    Envelope::short_block => fn(&Envelope<'static>) -> Option<Block<'static>>;
    [Envelope::normal_lines, Envelope::routing_block] => [fn(&Envelope<'static>) -> Block<'static>; 2];
    Envelope::priority_code => fn(&Envelope<'static>) -> Option<PriorityCode>;
    Envelope::origin => fn(&Envelope<'static>) -> Address;
    Envelope::double_signature => fn(&Envelope<'static>) -> Option<Bytes>;
    [Envelope::identity, Envelope::text, Envelope::message_type] => [fn(&Envelope<'static>) -> Bytes; 3];
    [Envelope::is_possible_duplicate, Envelope::is_canonical] => [fn(&Envelope<'static>) -> bool; 2];
    Block::priority_code => fn(&Block<'static>) -> Option<PriorityCode>;
    |block| block.words().next() => fn(&Block<'static>) -> Option<Result<Address, Bytes>>;
    |block| block.addresses().next() => fn(&Block<'static>) -> Option<Address>;

    charset::REPLACEMENT => u8;
    [Page::Cp037, Page::Cp500] => [Page; 2];
    Charset::ebcdic => fn(Page) -> &'static Charset;
    Charset::from_pairs => fn(&[(u8, u8)]) -> Result<Charset, Incomplete>;
    [Charset::read, Charset::write] => [fn(&Charset, u8) -> u8; 2];
    Charset::code => fn(&Charset, u8) -> Option<u8>;
    Charset::write_envelope => fn(&Charset, &[u8], &mut Vec<u8>) -> usize;
    is_error::<Incomplete> => fn();
    Incomplete => fn(u8) -> Incomplete;

    |bytes| file::messages(bytes).next() => fn(Bytes) -> Option<file::Entry<'static>>;
    |entry| (entry.line, entry.message) => fn(file::Entry<'static>) -> (usize, Result<Cow<'static, [u8]>, file::Error>);
    is_error::<file::Error> => fn();
    file::Error::Sitatex => fn(sitatex::Error) -> file::Error;
    file::Error::Ambiguous => fn(usize) -> file::Error;
    file::Error::StartSignal => fn(usize) -> file::Error;
    sitatex::to_message => fn(&[u8]) -> Result<Vec<u8>, sitatex::Error>;
    is_error::<sitatex::Error> => fn();
    [sitatex::Error::Missing(""), sitatex::Error::Repeated(""), sitatex::Error::Malformed("", "")] => [sitatex::Error; 3];
}
