//! Takes a message in: routes it and writes its record, or says what it has to wait for.

use std::collections::VecDeque;

use matip_common::limits;
use matip_common::time::{Time, Timestamp};
use matip_record as record;
use matip_record::{HeaderTemplate, IncomingMessage, LinkId, MessageId, MessageStamp, NO_LINK, Reason};
use matip_wire::envelope::{Single, offset_in};
use matip_wire::{Priority, envelope, matip};

use super::batcher::Batcher;
use super::context::Context;
use super::laps::{Fingerprint, Laps};
use super::routing::{Purpose, RoutingResult, ShortCut, Target};
use super::{ConnectionId, Counter, LinkTraffic, Topology, service};

/// What keeps a message from being taken now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocker {
    /// The log is behind. That passes within a commit or two, whatever any peer does.
    Commit,
    Disk,
    Link(LinkId),
    /// The sender's own `rate_limit`.
    Rate(LinkId),
    /// An operator holds the sender's intake.
    Hold(LinkId),
}

pub struct Intake {
    /// Of the message at hand, as is its fingerprint if it is readable.
    routing: RoutingResult,
    print: Option<Fingerprint>,
    /// Workers number their messages in interleaved series.
    next_id: u64,
    id_step: u64,
    pub disk_full: bool,
    /// Whether all who wait are to try again, whatever they wait for.
    pub retry_all: bool,
    /// The connections that wait for each blocker, longest wait first.
    pub waiting: Vec<(Blocker, VecDeque<ConnectionId>)>,
}

impl Intake {
    pub fn new(first_id: MessageId, worker: usize, workers: usize) -> Intake {
        Intake {
            routing: RoutingResult::default(),
            print: None,
            next_id: first_id.0 + worker as u64,
            id_step: workers as u64,
            disk_full: false,
            retry_all: false,
            waiting: Vec::new(),
        }
    }

    #[inline(always)]
    fn number(&mut self) -> MessageId {
        self.next_id += self.id_step;
        MessageId(self.next_id - self.id_step)
    }

    pub fn wait(&mut self, connection: ConnectionId, blocker: Blocker) {
        match self.waiting.iter_mut().find(|(other, _)| *other == blocker) {
            Some((_, line)) => line.push_back(connection),
            None => self.waiting.push((blocker, VecDeque::from([connection]))),
        }
    }

    pub fn stop_waiting(&mut self, connection: ConnectionId) {
        for (_, line) in &mut self.waiting {
            line.retain(|&other| other != connection);
        }
    }
}

/// What the short cut needs, looked up once for all the messages of a read.
struct Hopper<'a> {
    from: &'a HeaderTemplate,
    routes: ShortCut<'a>,
    topology: &'a Topology,
    intake: &'a mut Intake,
    batcher: &'a mut Batcher,
    flow: &'a mut LinkTraffic,
    laps: &'a mut Laps,
    now: Time,
    wall: Timestamp,
}

impl Hopper<'_> {
    /// Returns false, having done nothing, if the message has to go the long way.
    #[inline(always)]
    fn take(&mut self, arrival: IncomingMessage<'_>) -> bool {
        match Single::parse_usual(arrival.bytes) {
            Some(single) => self.take_single(single, arrival),
            None => self.take_unusual(arrival.bytes, arrival.possible_duplicate),
        }
    }

    #[inline(never)]
    fn take_unusual(&mut self, bytes: &[u8], possible_duplicate: bool) -> bool {
        Single::parse(bytes)
            .is_some_and(|single| self.take_single(single, IncomingMessage { bytes, possible_duplicate }))
    }

    #[inline(always)]
    fn take_single(&mut self, single: Single<'_>, arrival: IncomingMessage<'_>) -> bool {
        let Some((priority, link)) = self.routes.route(single) else { return false };
        let entry = self.topology.link(link);
        if !entry.takes_all() || self.intake.disk_full || self.batcher.is_behind() {
            return false;
        }
        let (print, from) =
            (self.laps.recent.fingerprint(single.origin, single.identity, single.text), self.from.source());
        if self.laps.is_looping(print, from, self.now) {
            return false;
        }
        self.laps.note(print, from, 1, self.now);
        let stamp = MessageStamp { id: self.intake.number(), received: self.wall, priority };
        let length = record::message_length(arrival.bytes.len(), 1, 1);
        let out = self.batcher.room_for(length);
        self.from.write(out, length, stamp, arrival);
        record::write_single_delivery(out, link, single.addressee);
        self.batcher.add_reader(entry.owner);
        self.flow.received += 1;
        true
    }
}

impl Context {
    #[inline]
    pub fn is_blocked(&self, blocker: Blocker) -> bool {
        match blocker {
            Blocker::Commit => self.batcher.is_behind(),
            Blocker::Disk => self.intake.disk_full,
            Blocker::Link(link) => self.topology.link(link).pushes_back(),
            Blocker::Rate(link) => {
                self.topology.link(link).pace.as_ref().is_some_and(|pace| !pace.allows(self.now))
                    && !self.stopping
                    && !self.is_leaving(link)
            }
            Blocker::Hold(link) => self.topology.link(link).admin_state.intake_held && !self.is_leaving(link),
        }
    }

    /// The limits give way to a session without BATAP that the switch ends, whose unread messages would be lost.
    fn is_leaving(&self, link: LinkId) -> bool {
        self.leaving.iter().any(|&(_, of)| of == link)
    }

    #[inline]
    pub(super) fn check(&self, blocker: Blocker) -> Result<(), Blocker> {
        if self.is_blocked(blocker) { Err(blocker) } else { Ok(()) }
    }

    /// What holds up any message from this link.
    #[inline]
    fn check_sender(&self, link: LinkId) -> Result<(), Blocker> {
        self.check(Blocker::Disk)?;
        self.check(Blocker::Commit)?;
        self.check(Blocker::Hold(link))?;
        self.check(Blocker::Rate(link))
    }

    #[inline]
    pub(super) fn stamp(&mut self, priority: Priority) -> MessageStamp {
        MessageStamp { id: self.intake.number(), received: self.wall, priority }
    }

    /// Counts a message against its sender's rate. The router keeps a link that has one off the short cut.
    fn book(&mut self, sender: LinkId) {
        self.gauges.flow(sender).received += 1;
        if let Some(pace) = &self.topology.link(sender).pace {
            pace.book(self.now);
        }
    }

    /// Takes the message for all its addressees, or for none.
    #[inline(always)]
    pub fn take_in(&mut self, from: &HeaderTemplate, arrival: IncomingMessage<'_>) -> Result<(), Blocker> {
        if self.hopper(from).take(arrival) { Ok(()) } else { self.take_in_any(from, arrival) }
    }

    /// Takes the data packets that `bytes` start with, from a link without BATAP, for as long as they can take the
    /// short cut. Returns the rest.
    #[inline(always)]
    pub fn take_in_run<'a>(&mut self, from: &HeaderTemplate, mut bytes: &'a [u8]) -> &'a [u8] {
        let mut hopper = self.hopper(from);
        while let Some((payload, rest)) = matip::split_data(bytes)
            && hopper.take(IncomingMessage { bytes: payload, possible_duplicate: false })
        {
            bytes = rest;
        }
        bytes
    }

    #[inline(always)]
    fn hopper<'a>(&'a mut self, from: &'a HeaderTemplate) -> Hopper<'a> {
        let Context { topology, intake, batcher, gauges, laps, now, wall, .. } = self;
        let (routes, flow) = (topology.router.short_cut(from.source()), gauges.flow(from.source()));
        Hopper { from, routes, topology, intake, batcher, flow, laps, now: *now, wall: *wall }
    }

    #[inline(never)]
    pub(super) fn take_in_any(
        &mut self,
        from: &HeaderTemplate,
        arrival: IncomingMessage<'_>,
    ) -> Result<(), Blocker> {
        self.check_sender(from.source())?;
        let skipped = self.route(from, arrival.bytes);
        if self.intake.routing.has_several_messages {
            return self.take_in_several(from, arrival);
        }
        self.check_targets(from.source())?;
        self.store(from, arrival, 0, skipped);
        Ok(())
    }

    /// Takes all the messages of a packet or none, since a packet that has to wait is offered again whole.
    #[cold]
    fn take_in_several(&mut self, from: &HeaderTemplate, packet: IncomingMessage<'_>) -> Result<(), Blocker> {
        let mut total = 0;
        for bytes in envelope::messages(packet.bytes) {
            self.route(from, bytes);
            self.check_targets(from.source())?;
            total += self.record_length(from, bytes);
            if total > limits::PACKET_RECORD_BYTES {
                self.route(from, packet.bytes);
                self.check_targets(from.source())?;
                self.store(from, packet, 0, 0);
                return Ok(());
            }
        }
        for bytes in envelope::messages(packet.bytes) {
            let skipped = self.route(from, bytes);
            self.store(from, IncomingMessage { bytes, ..packet }, offset_in(packet.bytes, bytes), skipped);
        }
        Ok(())
    }

    /// Routes a message, and returns how many optional copies are left out.
    #[inline]
    fn route(&mut self, from: &HeaderTemplate, bytes: &[u8]) -> usize {
        let Intake { routing, print, .. } = &mut self.intake;
        let envelope = self.topology.router.route(bytes, from.source(), routing);
        *print = envelope.map(|envelope| self.laps.fingerprint(&envelope));
        if print.is_some_and(|print| self.laps.is_looping(print, from.source(), self.now)) {
            routing.intercept_deliveries(Reason::Circulating);
        }
        self.intake.routing.skip_copies(|link| self.topology.link(link).is_full())
    }

    /// What holds up the message just routed.
    #[inline]
    fn check_targets(&self, from: LinkId) -> Result<(), Blocker> {
        self.intake.routing.deliveries().try_for_each(|share| match share.target {
            Target::Link(_) if share.purpose == Purpose::OptionalCopy => Ok(()),
            Target::Link(link) => self.check(Blocker::Link(link)).or_else(|blocker| {
                let gives_way = self.is_leaving(from) && !self.topology.link(link).is_congested();
                if gives_way { Ok(()) } else { Err(blocker) }
            }),
            Target::Intercept(_) | Target::NotOurs => Ok(()),
        })
    }

    /// The length of its record.
    #[inline]
    fn record_length(&self, from: &HeaderTemplate, bytes: &[u8]) -> usize {
        let shares = self.intake.routing.deliveries();
        let (count, addressees) = (shares.len(), shares.map(|share| share.addressees.len()).sum());
        record::message_length(bytes.len(), count, addressees) + self.original_length(from, bytes.len())
    }

    /// Writes its record. It starts at `offset` in its packet's payload.
    fn store(
        &mut self,
        from: &HeaderTemplate,
        mut arrival: IncomingMessage<'_>,
        offset: usize,
        skipped: usize,
    ) {
        self.counters.add(Counter::CopiesSkipped, skipped as u64);
        self.book(from.source());
        arrival.possible_duplicate |= self.intake.routing.possible_duplicate;
        let (stamp, length) =
            (self.stamp(self.intake.routing.priority), self.record_length(from, arrival.bytes));
        // A service message has to commit with the intercept, so both go in one batch.
        from.write(self.batcher.room_for(length + service::ROOM), length, stamp, arrival);
        let (mut intercepted, mut sent_on) = (false, 0);
        for share in self.intake.routing.deliveries() {
            let (link, reason) = match share.target {
                Target::Link(link) if self.topology.link(link).enter() => {
                    self.batcher.add_reader(self.topology.link(link).owner);
                    sent_on += if share.purpose == Purpose::Delivery { share.addressees.len() } else { 0 };
                    (link, None)
                }
                Target::Link(_) => (NO_LINK, Some(Reason::QueueFull)),
                Target::Intercept(reason) => (NO_LINK, Some(reason)),
                Target::NotOurs => (NO_LINK, None),
            };
            intercepted |= reason.is_some();
            record::write_delivery(self.batcher.room_for(0), link, reason, share.verbatim, share.addressees);
            if share.purpose != Purpose::Delivery {
                record::set_copy(self.batcher.room_for(0), share.addressees.len());
            }
        }
        self.write_original(from, offset..offset + arrival.bytes.len());
        if let Some(print) = self.intake.print.filter(|_| sent_on > 0) {
            self.laps.note(print, from.source(), sent_on, self.now);
        }
        if intercepted && self.wants_service_messages(from.source()) {
            self.tell_of_arrival(length);
        }
    }

    /// Takes a payload that cannot even be told from its BATAP trailer into the intercept.
    #[cold]
    pub fn take_in_unframed(&mut self, from: &HeaderTemplate, payload: &[u8]) -> Result<(), Blocker> {
        self.check_sender(from.source())?;
        for bytes in envelope::messages(payload) {
            self.book(from.source());
            let stamp = self.stamp(self.topology.router.priority_of_message(bytes));
            let length = record::message_length(bytes.len(), 1, 0) + self.original_length(from, bytes.len());
            let (out, offset) = (self.batcher.room_for(length), offset_in(payload, bytes));
            from.write(out, length, stamp, IncomingMessage { bytes, possible_duplicate: false });
            record::write_delivery(out, NO_LINK, Some(Reason::NoSerial), false, &[]);
            self.write_original(from, offset..offset + bytes.len());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use matip_common::mailbox::Waker;
    use matip_config::Config;
    use matip_journal::memory::MemoryLog;
    use matip_record::WorkerId;

    use crate::{Engine, Topology};

    /// Each message is so long that it starts a batch of its own.
    #[test]
    fn a_home_on_another_worker_hears_of_every_batch() {
        let text = "listen = [{address = '127.0.0.1'}]\nroute = [{match = '*', link = 'b'}]\nlink = [\
            {name = 'a', batap = false, allow = ['127.0.0.1']}, {name = 'b', batap = false, allow = ['127.0.0.2']}]";
        let config = Config::parse(text, "test.toml").unwrap();
        let (stored, mut logs) = MemoryLog::open(&config, &[Waker::new().unwrap(), Waker::new().unwrap()]);
        let topology = Arc::new(Topology::new(&config, &stored, 2, |_, _| true));
        let mut engine = Engine::new(WorkerId(0), topology, &stored, 0);
        let id = engine.accept([127, 0, 0, 1].into(), "127.0.0.1:1".parse().unwrap()).unwrap();
        engine.receive(id, b"\x01\xFE\x00\x06\x04\x00");
        engine.step(&mut logs[0]);

        let mut packet = b"\x01\x00\xFF\xFF\r\n\x01QU LHRKKZZ\r\n.OSLKLZZ 140915\r\n\x02".to_vec();
        packet.resize(0xFFFF - 3, b'X');
        packet.extend(b"\r\n\x03");
        engine.receive(id, &packet.repeat(4));
        engine.step(&mut logs[0]);
        assert_eq!(std::iter::from_fn(|| matip_record::log::Log::poll(&mut logs[1])).count(), 4);
    }
}
