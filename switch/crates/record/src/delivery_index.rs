//! Where in a batch each worker's deliveries are, so that no worker reads the records of another.
//!
//! The batch's author makes the index as it writes. It goes with the batch to the readers, and is never stored.

use std::ops::Range;

use matip_wire::Priority;

use crate::{Delivery, LinkId, MessageRecord, WorkerId};

#[derive(Default)]
pub struct DeliveryIndex {
    /// By worker and priority, each in the order of the batch.
    entries: Vec<[Vec<IndexEntry>; 4]>,
    /// The author has each envelope at hand, so it writes the canonical form, and no owner has to parse it again.
    rewrites: Vec<RewriteSpans>,
    pub envelopes: Vec<u8>,
}

pub struct IndexEntry {
    pub link: LinkId,
    /// The offset of a message record in the batch, and of a delivery among that record's deliveries.
    pub record: u32,
    pub delivery: u32,
    pub payload: PayloadSource,
}

/// Where to find a delivery's bytes for a link that takes ASCII and short blocks.
#[derive(Clone, Copy, PartialEq)]
pub struct PayloadSource(u32);

impl PayloadSource {
    /// They are the message's own. This is only said of a [plain](MessageRecord::is_plain) message, and no copy.
    pub const VERBATIM: PayloadSource = PayloadSource(u32::MAX);
    /// Only the record tells.
    pub const RECORD: PayloadSource = PayloadSource(u32::MAX - 1);
}

pub struct RewriteSpans {
    /// Parts of the index's `envelopes`.
    pub short_block: Range<u32>,
    pub header: Range<u32>,
    /// The part of the message that follows them.
    pub text: Range<u32>,
}

impl DeliveryIndex {
    pub fn new(workers: usize) -> DeliveryIndex {
        DeliveryIndex {
            entries: (0..workers).map(|_| Default::default()).collect(),
            ..DeliveryIndex::default()
        }
    }

    #[inline(always)]
    pub fn add(&mut self, reader: WorkerId, priority: Priority, entry: IndexEntry) {
        self.entries[reader.index()][priority.index()].push(entry);
    }

    /// As with [`PayloadSource::VERBATIM`], the message has to be plain, and the delivery no copy.
    #[inline]
    pub fn add_rewrite(&mut self, spans: RewriteSpans) -> PayloadSource {
        self.rewrites.push(spans);
        PayloadSource(self.rewrites.len() as u32 - 1)
    }

    pub fn capacity_bytes(&self) -> usize {
        let entries: usize = self.entries.as_flattened().iter().map(Vec::capacity).sum();
        entries * size_of::<IndexEntry>()
            + self.rewrites.capacity() * size_of::<RewriteSpans>()
            + self.envelopes.capacity()
    }

    pub fn clear(&mut self) {
        self.entries.as_flattened_mut().iter_mut().for_each(Vec::clear);
        self.rewrites.clear();
        self.envelopes.clear();
    }

    /// One worker's entries, the most urgent first.
    #[inline(always)]
    pub fn entries(&self, reader: WorkerId) -> &[Vec<IndexEntry>; 4] {
        &self.entries[reader.index()]
    }

    /// The short block, the header and the text of a rewritten delivery. The envelope's end is to follow them.
    #[inline(always)]
    pub fn rewritten<'a>(&'a self, source: PayloadSource, message: &'a [u8]) -> Option<[&'a [u8]; 3]> {
        let RewriteSpans { short_block, header, text } = self.rewrites.get(source.0 as usize)?;
        let part = |bytes: &'a [u8], span: &Range<u32>| &bytes[span.start as usize..span.end as usize];
        Some([part(&self.envelopes, short_block), part(&self.envelopes, header), part(message, text)])
    }
}

impl IndexEntry {
    /// The header and the bytes of the entry's message. The record's end is not found, so for its deliveries use
    /// [`IndexEntry::read`].
    #[inline(always)]
    pub fn message<'a>(&self, records: &'a [u8]) -> MessageRecord<'a> {
        MessageRecord::parse(&records[self.record as usize..]).expect("the index is that of the batch")
    }

    pub fn read<'a>(&self, records: &'a [u8]) -> (MessageRecord<'a>, Delivery<'a>) {
        let message = crate::split(&records[self.record as usize..]).next().and_then(MessageRecord::parse);
        let both = message.and_then(|message| Some((message, message.delivery_at(self.delivery as usize)?)));
        both.expect("the index is that of the batch")
    }
}
