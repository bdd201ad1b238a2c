//! Writes the message records that an operator's acts give rise to.

use bytes::BytesMut;

use super::*;

/// A share of such a record.
pub struct NewDelivery {
    pub link: LinkId,
    pub reason: Option<Reason>,
    pub addressees: Vec<Address>,
    pub verbatim: bool,
    pub copy: bool,
    pub readdressed: bool,
}

impl MessageRecord<'_> {
    /// The record that follows this one by `act`, with the same source. A child is yet to be [stamped](restamp).
    pub fn replacement(
        &self,
        act: OperatorAction,
        priority: Priority,
        arrival: IncomingMessage<'_>,
        parts: &[NewDelivery],
        original: Option<OriginalBytes<'_>>,
    ) -> BytesMut {
        let letterhead = HeaderTemplate::following(self, act).translated(original.is_some());
        let addressees = parts.iter().map(|part| part.addressees.len()).sum();
        let length = message_length(arrival.bytes.len(), parts.len(), addressees)
            + original.map_or(0, |original| ORIGINAL_LEN + original.bytes.len());
        let stamp = MessageStamp { id: self.id(), received: self.received(), priority };
        let mut out = BytesMut::with_capacity(length);
        letterhead.write(&mut out, length, stamp, arrival);
        for part in parts {
            let flags = out.len() + SHARE_FLAGS;
            write_delivery(&mut out, part.link, part.reason, part.verbatim, &part.addressees);
            out[flags] |= if part.copy { COPY } else { 0 } | if part.readdressed { READDRESSED } else { 0 };
        }
        original.inspect(|original| original.write(&mut out));
        out
    }
}

pub fn restamp(message: &mut [u8], stamp: MessageStamp) {
    set(message, ID, stamp.id.0.to_le_bytes());
    set(message, TIME, stamp.received.0.to_le_bytes());
}

pub fn set_possible_duplicate(message: &mut [u8]) {
    message[FLAGS] |= POSSIBLE_DUPLICATE;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sequel_has_its_own_text_and_priority_whatever_came_before() {
        let (source, peer) = (LinkId(3), "192.0.2.1:4000".parse().unwrap());
        let arrival = |bytes| IncomingMessage { bytes, possible_duplicate: false };
        for (old, new) in Priority::ALL.into_iter().flat_map(|old| Priority::ALL.map(|new| (old, new))) {
            let stamp = MessageStamp { id: MessageId(7), received: Timestamp(9), priority: old };
            let mut first = BytesMut::new();
            HeaderTemplate::new(source, peer).write(
                &mut first,
                message_length(100, 1, 0),
                stamp,
                arrival(&[b'A'; 100]),
            );
            write_delivery(&mut first, NO_LINK, Some(Reason::Loop), false, &[]);
            for length in [1, 90, 96, 100, 155] {
                let text = &[b'B'; 155][..length];
                let parts = [NewDelivery {
                    link: LinkId(5),
                    reason: None,
                    addressees: Vec::new(),
                    verbatim: true,
                    copy: false,
                    readdressed: false,
                }];
                let record = MessageRecord::parse(&first).unwrap().replacement(
                    OperatorAction::Edited,
                    new,
                    arrival(text),
                    &parts,
                    None,
                );
                let sequel = MessageRecord::parse(&record).unwrap();
                assert_eq!((sequel.bytes, sequel.priority), (text, new));
                assert_eq!((sequel.source(), sequel.peer(), sequel.parent()), (source, peer, Some(stamp.id)));
                assert!(sequel.deliveries().map(|share| share.link()).eq([LinkId(5)]));
            }
        }
    }
}
