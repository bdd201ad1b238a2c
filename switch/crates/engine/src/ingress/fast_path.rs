//! The fast path in. Most messages are canonical, and all their addressees go to one link that has room. A run of those
//! is accepted in one loop, with or without BATAP, which looks up only once what they have in common.
//!
//! It writes the same records as [`Intake::accept`], which takes every message that needs a further decision. A seeded
//! test compares the two.

use matip_record::{HeaderTemplate, IncomingMessage, LinkId, NewDelivery, message_length};
use matip_wire::batap::{self, Payload};
use matip_wire::envelope::Envelope;
use matip_wire::{Address, matip};

use super::loop_detector::LoopDetector;
use super::{Ingress, Intake, MessageSource};
use crate::batcher::{Batcher, FollowUp};
use crate::environment::{Environment, takes_fast_path};
use crate::metrics::Metrics;
use crate::routing::FastRoutes;
use crate::topology::{RecentMessages, Topology};

/// Accepts the data packets that `bytes` start with, for as long as they suit. Takes them off `bytes`, and returns how
/// many BATAP acknowledgements will be due for them.
#[inline(always)]
pub fn accept_run(
    intake: &mut Intake<'_>,
    source: &MessageSource,
    bytes: &mut &[u8],
    metrics: &mut Metrics,
) -> usize {
    // A canonical message starts with a line end, which a BATAP acknowledgement does not.
    if source.config.batap && bytes.get(matip::HEADER_LEN) != Some(&b'\r') {
        return 0;
    }
    let Intake { ingress: Ingress { loops, addressees, .. }, env, batcher } = intake;
    let (topology, header, from) = (&*env.topology, &source.header, source.link());
    let (sender, routes) = (topology.link(from), topology.router.fast_routes(from));
    let is_limited = sender.rate_limiter.is_some() || sender.admin_state.intake_held || batcher.disk_full;
    let Some(routes) = routes.filter(|_| !is_limited && source.config.charset.is_none()) else { return 0 };
    let recent = &topology.shared.recent_messages;
    let mut run = Run { routes, header, env, topology, recent, batcher, loops };
    let (mut rest, mut count, mut owed) = (*bytes, 0, 0);
    if source.config.batap {
        while let Some((payload, after)) = matip::split_data(rest)
            && let Ok(Payload::Message { message, serial, possible_duplicate }) = batap::decode(payload)
            && run.accept(IncomingMessage { bytes: message, possible_duplicate }, addressees).is_some()
        {
            run.batcher.after_commit(FollowUp::Acknowledge(source.session, serial));
            (rest, count) = (after, count + 1);
        }
        owed = count;
    } else {
        while let Some((bytes, after)) = matip::split_data(rest)
            && run.accept(IncomingMessage { bytes, possible_duplicate: false }, addressees).is_some()
        {
            (rest, count) = (after, count + 1);
        }
    }
    metrics.traffic(from).received += count as u64;
    *bytes = rest;
    owed
}

struct Run<'a> {
    routes: FastRoutes<'a>,
    header: &'a HeaderTemplate,
    env: &'a Environment,
    topology: &'a Topology,
    recent: &'a RecentMessages,
    batcher: &'a mut Batcher,
    loops: &'a mut LoopDetector,
}

impl Run<'_> {
    /// Returns `None`, having done nothing, if the message does not suit.
    #[inline(always)]
    fn accept(&mut self, message: IncomingMessage<'_>, addressees: &mut Vec<Address>) -> Option<()> {
        if let Some(envelope) = Envelope::parse_fixed_layout(message.bytes)
            && let Some(addressee) = envelope.sole_addressee()
            && let Some(link) = self.routes.link_for(addressee)
            && self.record(message, &envelope, link, &[addressee]).is_some()
        {
            return Some(());
        }
        self.accept_any_layout(message, addressees)
    }

    /// This is out of line, so that the compiler can fold the fixed layout of the commonest envelope into the loop.
    #[cold]
    #[inline(never)]
    fn accept_any_layout(&mut self, message: IncomingMessage<'_>, to: &mut Vec<Address>) -> Option<()> {
        let envelope = Envelope::parse_canonical(message.bytes)?;
        let link = self.routes.link_for_all(envelope.routing_block().addresses(), to)?;
        self.record(message, &envelope, link, to)
    }

    #[inline(always)]
    fn record(
        &mut self,
        message: IncomingMessage<'_>,
        envelope: &Envelope<'_>,
        link: LinkId,
        addressees: &[Address],
    ) -> Option<()> {
        self.routes.allows_origin(envelope.origin()).then_some(())?;
        let (priority, fingerprint) =
            (self.topology.router.priority_of(envelope), self.recent.fingerprint(envelope));
        let (from, target) = (self.header.source(), self.topology.link(link));
        let must_decide = self.batcher.is_behind() || self.loops.is_looping(fingerprint, from, self.env.now);
        if must_decide || !takes_fast_path("ingress") || !target.admit_unless_full() {
            return None;
        }
        self.loops.note(fingerprint, from, addressees.len(), self.recent, self.env.now);
        let stamp = self.batcher.stamp(priority, self.env.wall);
        let length = message_length(message.bytes.len(), 1, addressees.len());
        let out = self.batcher.room_for(length);
        self.header.write(out, length, stamp, message);
        NewDelivery::verbatim(link, addressees).write(out);
        self.batcher.add_reader(target.owner);
        Some(())
    }
}
