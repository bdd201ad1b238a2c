//! The one way in: [`Intake::accept`] routes a message and writes its record, or says what its sender has to wait for.

mod backpressure;
mod loop_detector;
mod recording;

use matip_common::{limits, time::Time};
use matip_record::{HeaderTemplate, IncomingMessage, LinkId, Reason};
use matip_wire::envelope::{self, Envelope};
use matip_wire::{Address, batap::Serial};

pub use self::backpressure::{Backpressure, Blocker};
use self::loop_detector::LoopDetector;
use self::recording::{Routed, SingleDelivery};
use crate::batcher::{Batcher, FollowUp};
use crate::environment::Environment;
use crate::metrics::{Counter, Metrics};
use crate::routing::{FastRoutes, RoutingResult, Target};
use crate::topology::{Fingerprint, LinkEntry};

#[derive(Default)]
pub struct Ingress {
    backpressure: Backpressure,
    loops: LoopDetector,
    /// Buffers for the message at hand, kept so that routing allocates nothing in steady state.
    routing: RoutingResult,
    addressees: Vec<Address>,
}

/// The ingress, together with what it borrows to accept messages.
pub struct Intake<'a> {
    ingress: &'a mut Ingress,
    env: &'a Environment,
    batcher: &'a mut Batcher,
}

/// The link and session that messages come from. It is looked up once for all the messages of a read.
pub struct Source<'a> {
    link: LinkId,
    entry: &'a LinkEntry,
    pub config: &'a matip_config::Link,
    header: &'a HeaderTemplate,
    fast_routes: Option<FastRoutes<'a>>,
}

/// The payload of a data packet, other than an acknowledgement.
#[derive(Clone, Copy)]
pub struct Received<'a> {
    /// The message in ASCII, without a BATAP trailer.
    pub message: IncomingMessage<'a>,
    pub serial: Option<Serial>,
    /// The payload as it arrived. Each byte of the message is the translation of the byte at the same offset here.
    pub raw: &'a [u8],
}

impl<'a> Source<'a> {
    #[inline(always)]
    pub fn new(
        header: &'a HeaderTemplate,
        config: &'a matip_config::Link,
        env: &'a Environment,
    ) -> Source<'a> {
        let (link, topology) = (header.source(), &*env.topology);
        Source {
            link,
            entry: topology.link(link),
            config,
            header,
            fast_routes: topology.router.fast_routes(link),
        }
    }
}

impl<'a> Received<'a> {
    /// The messages of a payload that may hold several.
    fn messages(self) -> impl Iterator<Item = Received<'a>> {
        envelope::messages(self.message.bytes).map(move |bytes| Received {
            message: IncomingMessage { bytes, ..self.message },
            raw: &self.raw[envelope::offset_in(self.message.bytes, bytes)..],
            ..self
        })
    }
}

impl Ingress {
    #[inline(always)]
    pub fn intake<'a>(&'a mut self, env: &'a Environment, batcher: &'a mut Batcher) -> Intake<'a> {
        Intake { ingress: self, env, batcher }
    }

    pub fn backpressure(&mut self) -> &mut Backpressure {
        &mut self.backpressure
    }

    /// Shows the messages accepted so far to all workers' loop detectors. Call it before any of them can be sent.
    pub fn remember_accepted(&mut self, env: &Environment) {
        self.loops.flush(&env.topology.shared.recent_messages, env.now);
    }

    pub fn due(&self, env: &Environment, batcher: &Batcher) -> Time {
        self.backpressure.due(env, batcher)
    }

    /// Routes any message into `self.routing`. Returns its fingerprint, and how many optional copies were left out.
    fn route(
        &mut self,
        from: LinkId,
        bytes: &[u8],
        parsed: &Result<Envelope<'_>, envelope::Error>,
        env: &Environment,
    ) -> (Option<Fingerprint>, usize) {
        let topology = &*env.topology;
        topology.router.route_parsed(bytes, parsed, from, &mut self.routing);
        let fingerprint = parsed.as_ref().ok().map(|it| topology.shared.recent_messages.fingerprint(it));
        if fingerprint.is_some_and(|it| self.loops.is_looping(it, from, env.now)) {
            self.routing.intercept_deliveries(Reason::Circulating);
        }
        (fingerprint, self.routing.skip_copies(|link| topology.link(link).is_full()))
    }
}

impl Intake<'_> {
    /// Accepts all the messages of a payload for all their addressees, or nothing.
    #[inline(always)]
    pub fn accept(
        &mut self,
        source: &Source<'_>,
        received: Received<'_>,
        metrics: &mut Metrics,
    ) -> Result<(), Blocker> {
        let Intake { ingress: Ingress { backpressure, loops, addressees, .. }, env, batcher } = self;
        backpressure.check_sender(source.link, source.entry, env, batcher)?;
        if source.config.batap && received.serial.is_none() {
            self.intercept_without_serial(source, received, metrics);
            return Ok(());
        }
        let parsed = Envelope::parse(received.message.bytes);

        // The fast path only saves the router's work. All checks, and the record, are the same as without it.
        if let (Some(routes), Ok(envelope)) = (&source.fast_routes, &parsed)
            && let Some(link) = routes.route(envelope, addressees)
            && let fingerprint = env.topology.shared.recent_messages.fingerprint(envelope)
            && !loops.is_looping(fingerprint, source.link, env.now)
            && crate::environment::takes_fast_path("ingress")
        {
            let priority = env.topology.router.priority_of(envelope);
            let routed = SingleDelivery { priority, target: Target::Link(link), addressees };
            backpressure.check_targets(source.link, routed.deliveries(), env)?;
            let forwarded = recording::write(source, received, &routed, env, batcher, metrics);
            loops.note(fingerprint, source.link, forwarded, &env.topology.shared.recent_messages, env.now);
            return Ok(());
        }
        self.route_and_record(source, received, parsed, metrics)
    }

    #[inline(never)]
    fn route_and_record(
        &mut self,
        source: &Source<'_>,
        received: Received<'_>,
        parsed: Result<Envelope<'_>, envelope::Error>,
        metrics: &mut Metrics,
    ) -> Result<(), Blocker> {
        if matches!(parsed, Err(envelope::Error::SecondMessage(_))) && self.check_parts(source, received)? {
            for part in received.messages() {
                let routed = self.ingress.route(
                    source.link,
                    part.message.bytes,
                    &Envelope::parse(part.message.bytes),
                    self.env,
                );
                self.record_routed(source, part, routed, metrics);
            }
        } else {
            let routed = self.ingress.route(source.link, received.message.bytes, &parsed, self.env);
            self.check_routed(source)?;
            self.record_routed(source, received, routed, metrics);
        }
        Ok(())
    }

    /// Checks every message of a payload before any is recorded, since a payload that has to wait is offered again
    /// whole. Returns false if their records would be too large, in which case the payload is intercepted whole.
    #[cold]
    fn check_parts(&mut self, source: &Source<'_>, received: Received<'_>) -> Result<bool, Blocker> {
        let mut total = 0;
        for bytes in envelope::messages(received.message.bytes) {
            self.ingress.route(source.link, bytes, &Envelope::parse(bytes), self.env);
            self.check_routed(source)?;
            total += recording::length(source, bytes, &self.ingress.routing);
            if total > limits::PACKET_RECORD_BYTES {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn check_routed(&self, source: &Source<'_>) -> Result<(), Blocker> {
        self.ingress.backpressure.check_targets(source.link, self.ingress.routing.deliveries(), self.env)
    }

    fn record_routed(
        &mut self,
        source: &Source<'_>,
        received: Received<'_>,
        (fingerprint, skipped_copies): (Option<Fingerprint>, usize),
        metrics: &mut Metrics,
    ) {
        metrics.add(Counter::CopiesSkipped, skipped_copies as u64);
        let forwarded =
            recording::write(source, received, &self.ingress.routing, self.env, self.batcher, metrics);
        let recent = &self.env.topology.shared.recent_messages;
        fingerprint.inspect(|&it| self.ingress.loops.note(it, source.link, forwarded, recent, self.env.now));
    }

    /// Intercepts a payload from a BATAP link whose end is no BATAP trailer.
    #[cold]
    fn intercept_without_serial(
        &mut self,
        source: &Source<'_>,
        received: Received<'_>,
        metrics: &mut Metrics,
    ) {
        for part in received.messages() {
            let priority = self.env.topology.router.priority_of_message(part.message.bytes);
            let routed =
                SingleDelivery { priority, target: Target::Intercept(Reason::NoSerial), addressees: &[] };
            recording::write(source, part, &routed, self.env, self.batcher, metrics);
        }
    }

    /// Makes `follow_up` due once all that was accepted so far is committed.
    #[inline]
    pub fn after_commit(&mut self, follow_up: FollowUp) {
        self.batcher.after_commit(follow_up);
    }

    pub fn backpressure(&mut self) -> &mut Backpressure {
        &mut self.ingress.backpressure
    }
}
