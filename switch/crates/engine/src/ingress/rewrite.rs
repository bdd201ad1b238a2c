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
    /// A short block names the `addressees`, unless the normal lines do, which the caller may know already.
    #[inline(never)]
    pub fn write(
        &mut self,
        message: &[u8],
        envelope: &Envelope<'_>,
        addressees: Option<&[Address]>,
        index: &mut DeliveryIndex,
    ) -> PayloadSource {
        let out = &mut index.envelopes;
        if self.header.is_empty() {
            self.header.start = out.len() as u32;
            envelope.write_header(out);
            self.header.end = out.len() as u32;
        }
        let (start, text) = (out.len() as u32, envelope::offset_in(message, envelope.text()) as u32);
        addressees.inspect(|addressees| envelope.write_short_block(addressees, out));
        let (short_block, text) = (start..out.len() as u32, text..text + envelope.text().len() as u32);
        index.add_rewrite(RewriteSpans { short_block, header: self.header.clone(), text })
    }
}
