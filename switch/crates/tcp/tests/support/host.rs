//! An [`Endpoint`] on a transmit queue in memory, driven in turns as the `xdp` backend drives it.

use std::mem::take;
use std::slice;

use matip_common::time::Time;
use matip_tcp::frame::{EthernetHeader, VlanTag};
use matip_tcp::segment::Segment;
use matip_tcp::{Endpoint, EndpointSettings, Handled, Signal, StreamId, TooBig, Transmit};

use super::packet::Route;

pub const MTU: usize = 1500;

pub struct Queue {
    frames: Vec<Vec<u8>>,
    /// How many more frames the queue takes.
    pub room: usize,
    /// Whether checksums are left to the device in both directions. Nothing then computes them.
    pub offloads_checksum: bool,
}

impl Transmit for Queue {
    fn has_room(&mut self) -> bool {
        self.room > 0
    }

    fn transmit(&mut self, length: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let Some(room) = self.room.checked_sub(1) else { return false };
        // A real buffer holds the bytes of an old frame.
        let mut frame = vec![0xA5; length];
        fill(&mut frame);
        self.frames.push(frame);
        self.room = room;
        true
    }

    fn offloads_checksum(&self) -> bool {
        self.offloads_checksum
    }
}

/// What it takes to make the same host again.
#[derive(Clone)]
pub struct HostConfig {
    /// The route of the host's own frames. It listens at the source, and dials the destination.
    pub route: Route,
    pub settings: EndpointSettings,
    pub secret: [u8; 16],
}

impl HostConfig {
    pub fn new(route: Route) -> HostConfig {
        let settings = EndpointSettings { mtu: MTU, listeners: vec![route.source], ..Default::default() };
        HostConfig { route, settings, secret: [7; 16] }
    }
}

pub struct Host {
    pub endpoint: Endpoint,
    pub queue: Queue,
    route: Route,
}

impl Host {
    pub fn new(config: &HostConfig) -> Host {
        Host {
            endpoint: Endpoint::new(config.settings.clone(), config.secret),
            queue: Queue { frames: Vec::new(), room: usize::MAX, offloads_checksum: false },
            route: config.route.clone(),
        }
    }

    /// The first part of a turn. Frames that are malformed or fail their checksum are dropped.
    pub fn receive(
        &mut self,
        now: Time,
        frames: &[Vec<u8>],
        mut reader: impl FnMut(StreamId, &[u8]) -> bool,
    ) -> Vec<Signal> {
        let Host { endpoint, queue, .. } = self;
        endpoint.handle_time(now);
        frames.iter().for_each(|frame| endpoint.expect(frame));
        endpoint.prefetch(|_| {});
        for frame in frames {
            if let Some(segment) = Segment::parse(frame) {
                if (queue.offloads_checksum || segment.verify().is_ok())
                    && matches!(endpoint.handle_segment(&segment, 0, queue, &mut reader), Handled::Unknown)
                {
                    endpoint.reject(&segment, queue);
                }
            } else if let Some(report) = TooBig::parse(frame) {
                endpoint.handle_too_big(&report);
            }
        }
        endpoint.handle_timeouts();
        let mut signals = Vec::new();
        endpoint.poll_signals(&mut signals);
        signals
    }

    /// The last part of a turn. Returns the frames of the whole turn.
    pub fn transmit(&mut self) -> Vec<Vec<u8>> {
        self.endpoint.poll_transmit(slice::from_mut(&mut self.queue));
        while let Some(key) = self.endpoint.poll_next_hop_query() {
            let Route { destination, source_mac, destination_mac, vlans, .. } = &self.route;
            let tags: Vec<_> = vlans.iter().map(|&id| VlanTag::customer(id)).collect();
            let header = EthernetHeader::new(*destination_mac, *source_mac, &tags, destination.ip());
            self.endpoint.handle_next_hop(key, header);
        }
        take(&mut self.queue.frames)
    }

    pub fn dial(&mut self, port: u16) -> StreamId {
        self.endpoint.dial(self.route.source.ip(), &[port], self.route.destination).unwrap()
    }

    pub fn count(&self, name: &str) -> u64 {
        let counter = self.endpoint.counters().into_iter().find(|counter| counter.0 == name);
        counter.unwrap_or_else(|| panic!("there is no counter {name}")).1
    }
}
