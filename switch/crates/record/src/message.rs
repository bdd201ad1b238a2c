//! A message record as it is read, and the few fields that the journal rewrites in place.

use std::net::{Ipv6Addr, SocketAddr};

use super::*;

/// A message as it arrived, with the result of routing it.
#[derive(Clone, Copy)]
pub struct MessageRecord<'a> {
    pub(super) head: &'a [u8; MESSAGE_HEADER_LEN],
    pub(super) deliveries: &'a [u8],
    pub priority: Priority,
    /// Envelope and text in ASCII, without a BATAP trailer.
    pub bytes: &'a [u8],
}

impl<'a> MessageRecord<'a> {
    #[inline]
    pub fn parse(record: &'a [u8]) -> Option<MessageRecord<'a>> {
        let (head, rest) =
            record.split_first_chunk::<MESSAGE_HEADER_LEN>().filter(|(head, _)| head[KIND] == MESSAGE)?;
        let (bytes, shares) = rest.split_at_checked(u32_at(head, TEXT_LENGTH) as usize)?;
        Some(MessageRecord {
            head,
            deliveries: shares,
            priority: Priority::from_index(head[PRIORITY].into())?,
            bytes,
        })
    }

    #[inline]
    pub fn id(&self) -> MessageId {
        MessageId(u64_at(self.head, ID))
    }

    #[inline]
    pub fn received(&self) -> Timestamp {
        Timestamp(u64_at(self.head, TIME))
    }

    /// The operator's act that wrote this record, unless a peer or the switch sent the message.
    #[inline]
    pub fn operator_action(&self) -> Option<OperatorAction> {
        OperatorAction::from_code(self.head[ACT])
    }

    /// The message that this one is an edit or a resend of.
    pub fn parent(&self) -> Option<MessageId> {
        (self.head[FLAGS] & HAS_PARENT != 0).then(|| MessageId(u64_at(self.head, PARENT)))
    }

    pub fn source(&self) -> LinkId {
        LinkId(u32_at(self.head, SOURCE))
    }

    pub fn peer(&self) -> SocketAddr {
        let address = Ipv6Addr::from(field::<16>(self.head, PEER)).to_canonical();
        SocketAddr::new(address, u16::from_le_bytes(field(self.head, PEER + 16)))
    }

    /// Whether it came with BATAP's `P` flag, or may have left before an operator's act.
    #[inline]
    pub fn possible_duplicate(&self) -> bool {
        self.head[FLAGS] & POSSIBLE_DUPLICATE != 0
    }

    /// Whether it came in ASCII, without the `P` flag, and not by an operator's act.
    #[inline]
    pub fn is_plain(&self) -> bool {
        let unusual = u16::from_le_bytes([POSSIBLE_DUPLICATE | TRANSLATED, u8::MAX]);
        u16::from_le_bytes([self.head[FLAGS], self.head[ACT]]) & unusual == 0
    }

    #[inline]
    pub fn is_translated(&self) -> bool {
        self.head[FLAGS] & TRANSLATED != 0
    }

    /// What arrived, if that was not ASCII.
    pub fn original(&self) -> Option<OriginalBytes<'a>> {
        let (head, bytes) = self.split_shares().1.split_first_chunk::<ORIGINAL_LEN>()?;
        Some(OriginalBytes { fingerprint: u64_at(head, 0), replacement: head[8], bytes })
    }

    /// The shares, and the original that may follow them.
    #[inline]
    fn split_shares(&self) -> (&'a [u8], &'a [u8]) {
        if !self.is_translated() {
            return (self.deliveries, &[]);
        }
        self.deliveries
            .len()
            .checked_sub(ORIGINAL_LEN + self.bytes.len())
            .map_or((&[], &[]), |end| self.deliveries.split_at(end))
    }

    /// Whether it has been through a journal, and so its shares have their positions.
    pub fn has_positions(&self) -> bool {
        u32_at(self.head, 0) != 0
    }

    /// Whether this is retention's copy of an earlier record.
    pub fn is_carried_forward(&self) -> bool {
        self.head[FLAGS] & CARRIED != 0
    }

    /// Appends the whole record.
    pub fn copy_to(&self, out: &mut Vec<u8>) {
        [self.head, self.bytes, self.deliveries].iter().for_each(|part| out.extend_from_slice(part));
    }

    /// Appends the record without its other shares, which may be thousands.
    pub fn copy_with(&self, share: &Delivery<'_>, out: &mut Vec<u8>) {
        let (start, parts) =
            (out.len(), [self.head, self.bytes, share.head, share.addressees, self.split_shares().1]);
        let length = parts.iter().map(|part| part.len()).sum();
        out.reserve_exact(length);
        parts.iter().for_each(|part| out.extend_from_slice(part));
        set(&mut out[start..], LENGTH, (length as u32).to_le_bytes());
    }

    /// Its only share, if it has one with one addressee.
    #[inline]
    pub fn single_delivery(&self) -> Option<Delivery<'a>> {
        let (head, addressees) =
            self.deliveries.split_first_chunk().filter(|(_, addressees)| addressees.len() == 8)?;
        Some(Delivery { head, addressees })
    }

    #[inline]
    pub fn deliveries(&self) -> impl Iterator<Item = Delivery<'a>> + use<'a> {
        let mut rest = self.split_shares().0;
        std::iter::from_fn(move || {
            let (head, addressees) = rest.split_off(..share_length(rest)?)?.split_first_chunk()?;
            Some(Delivery { head, addressees })
        })
    }
}

/// A message in the coding that it arrived in, byte for byte beside its translation.
#[derive(Clone, Copy)]
pub struct OriginalBytes<'a> {
    /// That of the coding.
    pub fingerprint: u64,
    /// The coding's own `?`. Any other byte that was translated to one is a character that ASCII lacks.
    pub replacement: u8,
    pub bytes: &'a [u8],
}

impl OriginalBytes<'_> {
    pub fn write(&self, out: &mut impl BufMut) {
        out.put_u64_le(self.fingerprint);
        out.put_u8(self.replacement);
        out.put_slice(self.bytes);
    }
}

#[inline]
fn share_length(bytes: &[u8]) -> Option<usize> {
    Some(
        DELIVERY_HEADER_LEN
            + ADDRESSEE_LEN
                * usize::from(u16::from_le_bytes(field(bytes.get(..DELIVERY_HEADER_LEN)?, SHARE_COUNT))),
    )
}

/// The addressees of a message that go one way.
#[derive(Clone, Copy)]
pub struct Delivery<'a> {
    head: &'a [u8; DELIVERY_HEADER_LEN],
    addressees: &'a [u8],
}

impl<'a> Delivery<'a> {
    #[inline]
    pub fn link(&self) -> LinkId {
        LinkId(u32_at(self.head, 0))
    }

    #[inline]
    pub fn position(&self) -> u64 {
        u64_at(self.head, SHARE_POSITION)
    }

    /// Whether the message leaves byte for byte.
    #[inline]
    pub fn is_verbatim(&self) -> bool {
        self.head[SHARE_FLAGS] & VERBATIM != 0
    }

    /// Whether a `[[copy]]` rule asked for it, so that its addressees are served by other shares.
    #[inline]
    pub fn is_copy(&self) -> bool {
        self.head[SHARE_FLAGS] & COPY != 0
    }

    /// Whether nothing is left to do: the addressees are not ours, or were served before the record was
    /// carried forward.
    #[inline]
    pub fn is_settled(&self) -> bool {
        self.head[SHARE_FLAGS] & SETTLED != 0
    }

    /// Whether an operator gave it addressees that the envelope need not name.
    #[inline]
    pub fn is_readdressed(&self) -> bool {
        self.head[SHARE_FLAGS] & READDRESSED != 0
    }

    /// Whether both are the same share of the same record.
    pub fn is_same_as(&self, other: &Delivery<'_>) -> bool {
        (self.head, self.addressees) == (other.head, other.addressees)
    }

    /// Whether it may have left before it was intercepted.
    pub fn possible_duplicate(&self) -> bool {
        self.head[SHARE_FLAGS] & MARKED != 0
    }

    /// Why the share is in the intercept, if it is.
    #[inline]
    pub fn reason(&self) -> Option<Reason> {
        Reason::from_record(self.head[SHARE_REASON], self.head[SHARE_FLAGS] & SPECIAL_REASON != 0)
    }

    /// How many addressees it has.
    #[inline]
    pub fn addressee_count(&self) -> usize {
        self.addressees.len() / ADDRESSEE_LEN
    }

    pub fn addressees(&self) -> impl Iterator<Item = Address> + use<'a> {
        self.addressees.as_chunks().0.iter().filter_map(|&bytes| Address::from_array(bytes))
    }
}

/// The part of a share that the journal may rewrite.
pub struct DeliveryMut<'a>(&'a mut [u8]);

impl DeliveryMut<'_> {
    #[inline]
    pub fn get(&self) -> Delivery<'_> {
        let (head, addressees) = self.0.split_first_chunk().expect("a share has a head");
        Delivery { head, addressees }
    }

    #[inline]
    pub fn set_position(&mut self, position: u64) {
        set(self.0, SHARE_POSITION, position.to_le_bytes());
    }

    /// It no longer leaves byte for byte.
    pub fn clear_verbatim(&mut self) {
        self.0[SHARE_FLAGS] &= !VERBATIM;
    }

    pub fn settle(&mut self) {
        self.0[SHARE_FLAGS] |= SETTLED;
    }

    pub fn intercept(&mut self, reason: Reason, marked: bool) {
        set_reason(self.0, reason);
        self.0[SHARE_FLAGS] |= if marked { MARKED } else { 0 };
    }
}

/// The shares of `record`, which are none unless it is a message.
#[inline]
pub fn deliveries_mut(record: &mut [u8]) -> impl Iterator<Item = DeliveryMut<'_>> {
    let (start, length) = MessageRecord::parse(record)
        .map_or((0, 0), |message| (MESSAGE_HEADER_LEN + message.bytes.len(), message.split_shares().0.len()));
    let mut rest = &mut record[start..][..length];
    std::iter::from_fn(move || rest.split_off_mut(..share_length(rest)?).map(DeliveryMut))
}

pub fn set_carried_forward(message: &mut [u8]) {
    message[FLAGS] |= CARRIED;
}
