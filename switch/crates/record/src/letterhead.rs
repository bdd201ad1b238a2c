//! Writes the record of a message that has arrived.

use std::net::{IpAddr, SocketAddr};

use super::*;

/// What all the records of one session's messages have in common.
pub struct HeaderTemplate([u8; MESSAGE_HEADER_LEN]);

/// What is known of a message on arrival.
#[derive(Clone, Copy)]
pub struct IncomingMessage<'a> {
    pub bytes: &'a [u8],
    pub possible_duplicate: bool,
}

impl HeaderTemplate {
    pub fn new(source: LinkId, peer: SocketAddr) -> HeaderTemplate {
        let mut head = [0; MESSAGE_HEADER_LEN];
        head[KIND] = MESSAGE;
        set(&mut head, SOURCE, source.0.to_le_bytes());
        let address = match peer.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        set(&mut head, PEER, address.octets());
        set(&mut head, PEER + 16, peer.port().to_le_bytes());
        HeaderTemplate(head)
    }

    /// For the record that follows `message` by `act`.
    pub(super) fn following(message: &MessageRecord<'_>, act: OperatorAction) -> HeaderTemplate {
        let HeaderTemplate(mut head) = HeaderTemplate::new(message.source(), message.peer());
        head[ACT] = act.code();
        if let Some(parent) = act.creates_message().then(|| message.id()).or(message.parent()) {
            head[FLAGS] = HAS_PARENT;
            set(&mut head, PARENT, parent.0.to_le_bytes());
        }
        HeaderTemplate(head)
    }

    /// Says whether its records end in an [`Original`].
    pub fn translated(mut self, translated: bool) -> HeaderTemplate {
        self.0[FLAGS] |= if translated { TRANSLATED } else { 0 };
        self
    }

    #[inline]
    pub fn is_translated(&self) -> bool {
        self.0[FLAGS] & TRANSLATED != 0
    }

    #[inline]
    pub fn source(&self) -> LinkId {
        LinkId(u32_at(&self.0, SOURCE))
    }

    /// Writes a message record of `length` bytes up to its shares, which [`write_share`] adds.
    #[inline(always)]
    pub fn write(
        &self,
        out: &mut BytesMut,
        length: usize,
        stamp: MessageStamp,
        arrival: IncomingMessage<'_>,
    ) {
        // Word by word, it takes the fewest stores. The fields that are filled in are zero in the letterhead.
        let mut words: [u64; MESSAGE_HEADER_LEN / 8] = std::array::from_fn(|word| u64_at(&self.0, 8 * word));
        let mut fill = |at: usize, value: u64| words[at / 8] |= value << (8 * (at % 8));
        fill(PRIORITY, stamp.priority.index() as u64);
        fill(FLAGS, if arrival.possible_duplicate { POSSIBLE_DUPLICATE.into() } else { 0 });
        fill(TEXT_LENGTH, arrival.bytes.len() as u64);
        (words[LENGTH / 8], words[ID / 8], words[TIME / 8]) =
            ((length as u64) << 32, stamp.id.0, stamp.received.0);
        out.extend_from_slice(words.map(u64::to_le_bytes).as_flattened());
        out.extend_from_slice(arrival.bytes);
    }
}

/// What the switch adds to a message on arrival.
#[derive(Clone, Copy)]
pub struct MessageStamp {
    pub id: MessageId,
    pub received: Timestamp,
    pub priority: Priority,
}

#[inline]
pub fn message_length(bytes: usize, shares: usize, addressees: usize) -> usize {
    MESSAGE_HEADER_LEN + bytes + shares * DELIVERY_HEADER_LEN + addressees * 8
}

/// A share with neither a link nor a reason is not ours.
#[inline]
pub fn write_delivery(
    out: &mut BytesMut,
    link: LinkId,
    reason: Option<Reason>,
    verbatim: bool,
    to: &[Address],
) {
    let mut head = [0; DELIVERY_HEADER_LEN];
    set(&mut head, 0, link.0.to_le_bytes());
    let settled = link == NO_LINK && reason.is_none();
    head[SHARE_FLAGS] = if verbatim { VERBATIM } else { 0 } | if settled { SETTLED } else { 0 };
    reason.into_iter().for_each(|reason| set_reason(&mut head, reason));
    let count = u16::try_from(to.len()).expect("the router limits the addressees of a message");
    set(&mut head, SHARE_COUNT, count.to_le_bytes());
    out.extend_from_slice(&head);
    for address in to {
        out.extend_from_slice(&address.to_array());
    }
}

/// The share of a [`Plain`] message.
#[inline(always)]
pub fn write_single_delivery(out: &mut BytesMut, link: LinkId, to: Address) {
    let head = u64::from(link.0) | u64::from(VERBATIM) << (8 * SHARE_FLAGS) | 1 << (8 * SHARE_COUNT);
    out.extend_from_slice([head.to_le_bytes(), [0; 8], to.to_array()].as_flattened());
}

/// Marks the share just written, for `addressees` addressees, as a copy.
pub fn set_copy(out: &mut [u8], addressees: usize) {
    out[out.len() - 8 * addressees - DELIVERY_HEADER_LEN + SHARE_FLAGS] |= COPY;
}
