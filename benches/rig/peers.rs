//! The peers of a micro-benchmark, without I/O. Each keeps a window of messages in flight, and checks every byte.

use std::collections::HashMap;

use matip_wire::batap::{self, Payload, Serial};
use matip_wire::matip::{self, Coding, Hld, Hlds, Open, Packet};

use super::traffic::{Traffic, Workload};

pub struct Peers {
    workload: Workload,
    traffic: Traffic,
    sessions: Vec<Session>,
    /// Each receiver with the bytes that it has yet to get, and the sender and sequence number of their message.
    expected: HashMap<(usize, Vec<u8>), (usize, u32)>,
    /// The messages that have reached all their receivers.
    pub messages: u64,
    pub deliveries: u64,
}

#[derive(Default)]
struct Session {
    is_open: bool,
    unread: Vec<u8>,
    unsent: Vec<u8>,
    sent: u32,
    unacknowledged: usize,
    /// How many receivers have yet to get each message, by its sequence number.
    undelivered: HashMap<u32, usize>,
}

impl Peers {
    pub fn new(workload: Workload) -> Peers {
        let session = |number: usize| {
            let (hlds, mut session) =
                (Hlds { sender: Hld(number as u16), recipient: Hld(0) }, Session::default());
            let open =
                Open { coding: Coding::Ascii, batap: workload.stored, gateway: false, hlds: Some(hlds) };
            Packet::Open(open).encode(&mut session.unsent);
            session
        };
        let (sessions, traffic) = ((0..workload.sessions).map(session).collect(), Traffic::new(workload));
        Peers { workload, traffic, sessions, expected: HashMap::new(), messages: 0, deliveries: 0 }
    }

    pub fn are_open(&self) -> bool {
        self.sessions.iter().all(|session| session.is_open)
    }

    /// What the session has to send. The caller takes away as much as it can.
    pub fn unsent(&mut self, session: usize) -> &mut Vec<u8> {
        &mut self.sessions[session].unsent
    }

    pub fn receive(&mut self, number: usize, bytes: &[u8]) {
        let mut unread = std::mem::take(&mut self.sessions[number].unread);
        unread.extend_from_slice(bytes);
        let (mut used, mut serials) = (0, Vec::new());
        while let Some((packet, length)) = matip::decode(&unread[used..]).unwrap() {
            match packet {
                Packet::Accept => self.sessions[number].is_open = true,
                Packet::Data(message) if !self.workload.stored => self.check(number, message),
                Packet::Data(payload) => match batap::decode(payload).unwrap() {
                    Payload::Ack(serials) => self.sessions[number].unacknowledged -= serials.len(),
                    Payload::Message { message, serial, possible_duplicate } => {
                        assert!(!possible_duplicate, "nothing is sent twice");
                        self.check(number, message);
                        serials.push(serial);
                    }
                },
                other => panic!("the switch sent {other:?}"),
            }
            used += length;
        }
        batap::write_ack(&serials, self.unsent(number));
        self.sessions[number].unread = unread.split_off(used);
    }

    fn check(&mut self, receiver: usize, message: &[u8]) {
        let (sender, sequence) =
            self.expected.remove(&(receiver, message.to_vec())).expect("a delivery has the expected bytes");
        let undelivered = &mut self.sessions[sender].undelivered;
        self.deliveries += 1;
        match undelivered.remove(&sequence).unwrap() {
            1 => self.messages += 1,
            more => _ = undelivered.insert(sequence, more - 1),
        }
    }

    /// Fills every window, once all sessions are open.
    pub fn send(&mut self) {
        if !self.are_open() {
            return;
        }
        for (number, session) in self.sessions.iter_mut().enumerate() {
            while session.unacknowledged.max(session.undelivered.len()) < self.workload.window {
                let mut message = self.traffic.message(number, session.sent);
                if self.workload.stored {
                    let serial = Serial::new((1 + session.sent % 999) as u16).unwrap();
                    message.bytes.extend(batap::trailer(serial, false));
                    session.unacknowledged += 1;
                }
                Packet::Data(&message.bytes).encode(&mut session.unsent);
                session.undelivered.insert(session.sent, message.deliveries.len());
                self.expected.extend(message.deliveries.into_iter().map(|it| (it, (number, session.sent))));
                session.sent += 1;
            }
        }
    }
}
