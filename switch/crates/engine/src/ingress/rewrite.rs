//! Writes a message's envelope in the canonical form while that is at hand, for each delivery that needs it.

use std::ops::Range;

use matip_record::{DeliveryIndex, PayloadSource, RewriteSpans};
use matip_wire::Address;
use matip_wire::envelope::{self, Envelope};

/// The deliveries of one message share all but their short blocks.
#[derive(Default)]
pub struct Rewriter {
    header: Range<u32>,
}

impl Rewriter {
    /// `has_all` says whether the addressees are all that the message names. It must name no group.
    #[inline(always)]
    pub fn write(
        &mut self,
        message: &[u8],
        envelope: &Envelope<'_>,
        addressees: &[Address],
        has_all: bool,
        index: &mut DeliveryIndex,
    ) -> PayloadSource {
        let (out, start) = (&mut index.envelopes, envelope::offset_in(message, envelope.text()) as u32);
        let mut text = start..start + envelope.text().len() as u32;
        if envelope.starts_with_its_header() {
            text.start = 0;
        } else if self.header.is_empty() {
            self.header = append(out, |out| envelope.write_header(out));
        }
        let needs_block =
            if envelope.short_block().is_some() { envelope.needs_short_block(addressees) } else { !has_all };
        let short_block =
            if needs_block { append(out, |out| envelope.write_short_block(addressees, out)) } else { 0..0 };
        index.add_rewrite(RewriteSpans { short_block, header: self.header.clone(), text })
    }
}

#[inline(always)]
fn append(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> Range<u32> {
    let start = out.len() as u32;
    write(out);
    start..out.len() as u32
}
