//! The commonest record of all, read with the fewest checks.

use super::*;

const SOLE_SHARE_LEN: usize = DELIVERY_HEADER_LEN + ADDRESSEE_LEN;

/// A message from a peer that came in ASCII without the `P` flag, has one addressee, and leaves as it came.
#[derive(Clone, Copy)]
pub struct SimpleRecord<'a> {
    pub message: MessageRecord<'a>,
    pub link: LinkId,
}

impl<'a> SimpleRecord<'a> {
    /// The first record, if it is one, and those after it.
    #[inline(always)]
    pub fn split(records: &'a [u8]) -> Option<(SimpleRecord<'a>, &'a [u8])> {
        let (head, rest) = records.split_first_chunk::<MESSAGE_HEADER_LEN>()?;
        // Kind, priority, flags and act.
        let tested = u32::from_le_bytes([u8::MAX, !3, POSSIBLE_DUPLICATE | TRANSLATED, u8::MAX]);
        let (bytes, rest) = rest.split_at_checked(u32_at(head, TEXT_LENGTH) as usize)?;
        let (share, rest) = rest.split_first_chunk::<SOLE_SHARE_LEN>()?;
        let is_plain = u32_at(head, KIND) & tested == u32::from(MESSAGE)
            && u32_at(head, LENGTH) as usize == message_length(bytes.len(), 1, 1)
            && share[SHARE_FLAGS] == VERBATIM;
        let message = MessageRecord {
            head,
            deliveries: share,
            priority: Priority::from_index(usize::from(head[PRIORITY] & 3))?,
            bytes,
        };
        is_plain.then(|| (SimpleRecord { message, link: LinkId(u32_at(share, 0)) }, rest))
    }
}
