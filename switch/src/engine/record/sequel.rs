//! Writes the message records that an operator's acts give rise to.

use bytes::BytesMut;

use super::*;

/// A share of such a record.
pub struct Part {
    pub link: LinkId,
    pub reason: Option<Reason>,
    pub addressees: Vec<Address>,
    pub verbatim: bool,
    pub copy: bool,
    pub readdressed: bool,
}

impl Message<'_> {
    /// The record that follows this one by `act`, with the same source. A child is yet to be [stamped](restamp).
    pub fn sequel(
        &self,
        act: Act,
        priority: Priority,
        arrival: Arrival<'_>,
        parts: &[Part],
        original: Option<Original<'_>>,
    ) -> BytesMut {
        let mut head = *self.head;
        (head[ACT], head[FLAGS]) = (act.code(), head[FLAGS] & HAS_PARENT);
        if act.makes_child() {
            head[FLAGS] |= HAS_PARENT;
            set(&mut head, PARENT, self.id().0.to_le_bytes());
        }
        let addressees = parts.iter().map(|part| part.addressees.len()).sum();
        let length = message_length(arrival.bytes.len(), parts.len(), addressees)
            + original.map_or(0, |original| ORIGINAL_LEN + original.bytes.len());
        let stamp = Stamp { id: self.id(), received: self.received(), priority };
        let mut out = BytesMut::with_capacity(length);
        Letterhead(head).translated(original.is_some()).write(&mut out, length, stamp, arrival);
        for part in parts {
            let flags = out.len() + SHARE_FLAGS;
            write_share(&mut out, part.link, part.reason, part.verbatim, &part.addressees);
            out[flags] |= if part.copy { COPY } else { 0 } | if part.readdressed { READDRESSED } else { 0 };
        }
        original.inspect(|original| original.write(&mut out));
        out
    }
}

pub fn restamp(message: &mut [u8], stamp: Stamp) {
    set(message, ID, stamp.id.0.to_le_bytes());
    set(message, TIME, stamp.received.0.to_le_bytes());
}

pub fn set_possible_duplicate(message: &mut [u8]) {
    message[FLAGS] |= POSSIBLE_DUPLICATE;
}
