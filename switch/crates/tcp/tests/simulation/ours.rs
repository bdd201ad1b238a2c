//! The TCP under test, as a [`Stack`].

use std::io::ErrorKind;
use std::time::Duration;

use matip_common::time::Time;
use matip_tcp::{EndpointSettings, ReadStatus, Signal, StreamId};

use super::check::Occurrence;
use super::scenario::{HostPlan, Scenario};
use super::stack::{Event, FIRST_PORT, Frames, Reader, Stack};
use crate::support::host::{Host, HostConfig};
use crate::support::packet::Route;

/// What a connection may hold whatever the pool has left, for both directions together.
const GUARANTEED_BYTES: usize = 32 << 10;

pub struct Ours {
    host: Host,
    /// The host's clock at the start of the run.
    epoch: Time,
    streams: Vec<Option<StreamId>>,
    /// Which connections the application has been given.
    was_opened: Vec<bool>,
    pool_bytes: usize,
    most_held: usize,
}

fn connection_of(streams: &[Option<StreamId>], stream: StreamId) -> usize {
    streams.iter().position(|&it| it == Some(stream)).expect("the application has the stream")
}

impl Ours {
    pub fn new(scenario: &Scenario, plan: &HostPlan, route: Route, secret: u128) -> Ours {
        let mut config = HostConfig { secret: secret.to_be_bytes(), ..HostConfig::new(route) };
        let HostPlan { mtu, window_bytes, pool_bytes, .. } = *plan;
        config.settings = EndpointSettings { mtu, window_bytes, pool_bytes, ..config.settings };
        let (mut host, count) = (Host::new(&config), scenario.connections.len());
        host.queue.offloads_checksum = scenario.offloads_checksum;
        let (streams, was_opened) = (vec![None; count], vec![false; count]);
        let epoch = plan.placement.time(&config);
        Ours { host, epoch, streams, was_opened, pool_bytes, most_held: 0 }
    }

    fn stream(&self, connection: usize) -> StreamId {
        self.streams[connection].unwrap()
    }
}

impl Stack for Ours {
    fn receive(&mut self, now: Duration, frames: Frames, room: usize, reader: Reader) -> Vec<(usize, Event)> {
        let Ours { host, streams, was_opened, .. } = self;
        host.queue.room = room;
        let frames: Vec<_> = frames.into_iter().map(|it| it.1).collect();
        let offer = |stream, bytes: &[u8]| reader(connection_of(streams, stream), bytes);
        let signals = host.receive(self.epoch + now, &frames, offer);
        let event = |signal| match signal {
            Signal::Accepted { stream, peer, .. } => {
                let connection = usize::from(peer.port() - FIRST_PORT);
                check!(Stream, !was_opened[connection], "connection {connection} is accepted twice");
                (streams[connection], was_opened[connection]) = (Some(stream), true);
                (connection, Event::Opened)
            }
            Signal::Connected { stream, .. } => (connection_of(streams, stream), Event::Opened),
            Signal::Readable(stream) => (connection_of(streams, stream), Event::Readable),
            Signal::Progress(stream) => (connection_of(streams, stream), Event::Progress),
        };
        signals.into_iter().map(event).collect()
    }

    fn transmit(&mut self) -> Vec<Vec<u8>> {
        self.host.transmit()
    }

    fn due(&mut self) -> Option<Duration> {
        Some(self.host.endpoint.poll_timeout()).filter(|&due| due != Time::NEVER).map(|due| due - self.epoch)
    }

    fn dial(&mut self, connection: usize) {
        self.streams[connection] = Some(self.host.dial(FIRST_PORT + connection as u16));
    }

    fn read(&mut self, connection: usize, sink: &mut dyn FnMut(&[u8])) -> ReadStatus {
        self.host.endpoint.read(self.stream(connection), sink)
    }

    fn write(&mut self, connection: usize, bytes: &[u8]) -> Result<usize, ErrorKind> {
        self.host.endpoint.write(self.stream(connection), bytes)
    }

    fn acknowledged(&self, connection: usize) -> usize {
        self.host.endpoint.acknowledged(self.stream(connection)) as usize
    }

    fn close(&mut self, connection: usize, reset: bool) {
        self.host.endpoint.close(self.streams[connection].take().unwrap(), reset);
    }

    fn check_memory(&mut self, is_idle: bool) {
        let held = self.host.count("buffer_bytes") as usize;
        let bound = if is_idle { 0 } else { self.pool_bytes + self.streams.len() * GUARANTEED_BYTES };
        check!(Memory, held <= bound, "buffers hold {held} bytes, where {bound} are allowed");
        self.most_held = self.most_held.max(held);
    }

    fn finish(&mut self) -> Vec<Occurrence> {
        self.check_memory(true);
        let (left, due) = (self.host.endpoint.connections(), self.due());
        check!(Memory, left == 0 && due.is_none(), "{left} connections are left, and a timer at {due:?}");
        let seen = [
            (Occurrence::Timeout, self.host.count("retransmission_timeouts") > 0),
            (Occurrence::TooBigReport, self.host.count("too_big_reports") > 0),
            (Occurrence::BlackHole, self.host.count("black_holes") > 0),
            (Occurrence::PoolExhausted, self.pool_bytes > 0 && self.most_held >= self.pool_bytes),
        ];
        seen.into_iter().filter_map(|(occurrence, is_seen)| is_seen.then_some(occurrence)).collect()
    }
}
