//! Feeds any stream, cut anywhere, to the engine. The engine must write only valid packets, and its counters must add up at
//! the end.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use matip_common::mailbox::Waker;
use matip_common::time::{Time, Timestamp};
use matip_config::Config;
use matip_engine::{ConnectionId, EndCause, Engine, Topology};
use matip_journal::MemoryLog;
use matip_record::WorkerId;
use matip_wire::charset::{Charset, Page};
use matip_wire::matip;
use matip_wire::matip::Packet;

static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let text = "listen = [{address = '192.0.2.1'}]
        route = [{match = '?????BA', link = 'plain'}, {match = '?????AF', link = 'batap'}, {match = '?????CX', link = 'ebcdic'}]
        link = [
            {name = 'plain', allow = ['192.0.2.2'], batap = false, hairpin = true},
            {name = 'batap', allow = ['192.0.2.2'], batap = true, hairpin = true, peer_hld = 1, window = 2, queue_limit = 3, expire_after = '1h'},
            {name = 'ebcdic', allow = ['192.0.2.2'], batap = true, hairpin = true, peer_hld = 2, coding = 'ebcdic'},
        ]";
    Config::parse(text, "check.toml").unwrap()
});

const OPENS: [&[u8]; 3] = [
    b"\x01\xFE\x00\x06\x04\x00",
    b"\x01\xFE\x00\x0A\x04\x22\x00\x01\x00\x00",
    b"\x01\xFE\x00\x0A\x06\x22\x00\x02\x00\x00",
];

/// The first two bytes of an input say how the rest is cut, and how much time passes between the pieces.
pub fn seeds() -> Vec<Vec<u8>> {
    let session = |link: usize| {
        let mut stream = [&[40, 1], OPENS[link]].concat();
        let trailer: &[u8] = if link == 0 { b"" } else { b" 001" };
        let messages = super::envelope::seeds().into_iter().map(|message| [&message[..], trailer].concat());
        for mut payload in messages.chain([b"IMA001002".to_vec()]) {
            if link == 2 {
                payload.iter_mut().for_each(|byte| *byte = Charset::ebcdic(Page::Cp037).write(*byte));
            }
            Packet::Data(&payload).encode(&mut stream);
        }
        [Packet::Stop, Packet::StatusQuery, Packet::Resume, Packet::Close(0)]
            .iter()
            .for_each(|packet| packet.encode(&mut stream));
        [&stream, OPENS[(link + 1) % OPENS.len()]].concat()
    };
    // This sender hangs up after sending more messages than its addressee's queue takes.
    let mut overfull = [&[255, 0], OPENS[0]].concat();
    (0..5).for_each(|_| Packet::Data(b"QU CDGKKAF\r\n.JFKKKAA\r\nMVT").encode(&mut overfull));
    assert_eq!(run(&overfull), 5, "what waited for room is accepted");
    let seeds = Vec::from_iter((0..OPENS.len()).map(session).chain([overfull]));
    assert!(seeds.iter().all(|input| run(input) >= 4), "a seed's messages are accepted");
    seeds
}

pub fn check(input: &[u8]) {
    let mut stream = input.get(2..).unwrap_or_default();
    while let Ok(Some((packet, length))) = matip::decode(stream) {
        let mut again = Vec::new();
        packet.encode(&mut again);
        assert_eq!(matip::decode(&again), Ok(Some((packet, again.len()))));
        assert_eq!(matip::decode(&stream[..length - 1]), Ok(None));
        stream = &stream[length..];
    }
    run(input);
}

/// Returns how many messages were accepted.
fn run(input: &[u8]) -> u64 {
    let [cut, pause, stream @ ..] = input else { return 0 };
    let mut rig = Rig::new();
    // Each link has a quiet session, which an open in the stream replaces.
    for open in OPENS {
        let id = rig.connect();
        rig.engine.receive(id, open);
    }
    let id = rig.connect();
    for piece in stream.chunks(usize::from(*cut) + 1) {
        for wait in [0, 300, 1000] {
            rig.turn(Duration::from_millis(wait + u64::from(*pause).pow(2)));
            if rig.open.contains(&id) && rig.engine.connection(id).wants_input() {
                rig.engine.receive(id, piece);
                break;
            }
        }
    }
    rig.turn(Duration::ZERO);
    rig.open.iter().for_each(|&id| rig.engine.end_of_input(id, EndCause::HungUp));
    (0..8).for_each(|_| rig.turn(Duration::from_secs(10)));
    // Only a sender that is pushed back may stay, until expiry has made room for its last messages.
    assert!(rig.open.iter().all(|&id| rig.engine.connection(id).is_pushed_back()), "a connection lingers");
    for _ in 0..stream.len() {
        if !rig.open.is_empty() {
            rig.turn(Duration::from_hours(2));
        }
    }

    let count = |name| rig.engine.counters().named().find(|&(other, _)| other == name).unwrap().1;
    assert!(rig.open.is_empty(), "a connection outlives its peer");
    assert_eq!(count("sessions_opened"), count("sessions_ended"));
    assert!(
        count("accepted") <= count("queued") + count("intercepted") && count("delivered") <= count("queued")
    );
    count("accepted")
}

struct Rig {
    engine: Engine,
    log: MemoryLog,
    now: Time,
    open: Vec<ConnectionId>,
    written: [u64; OPENS.len() + 1],
}

impl Rig {
    fn new() -> Rig {
        let (stored, mut logs) = MemoryLog::open(&CONFIG, &[Waker::new().unwrap()]);
        let engine =
            Engine::new(WorkerId(0), Arc::new(Topology::new(&CONFIG, &stored, 1, |_, _| true)), &stored, 0);
        Rig { engine, log: logs.remove(0), now: Time(1), open: Vec::new(), written: [0; _] }
    }

    fn connect(&mut self) -> ConnectionId {
        let peer = SocketAddr::from(([192, 0, 2, 2], 1024 + self.open.len() as u16));
        *self.open.push_mut(self.engine.accept([192, 0, 2, 1].into(), peer).unwrap())
    }

    /// Lets time pass, and takes all that the engine has to write.
    fn turn(&mut self, pause: Duration) {
        self.now = self.now + pause;
        self.engine.set_time(self.now, Timestamp(self.now.0 / 1000));
        for _ in 0..3 {
            self.engine.step(&mut self.log);
            self.engine.events().for_each(drop);
            let mut ready = Vec::new();
            self.engine.take_ready(&mut ready);
            ready.into_iter().for_each(|id| self.attend(id));
        }
    }

    fn attend(&mut self, id: ConnectionId) {
        let Some(connection) = self.engine.advance(id) else { return };
        let (mut output, count) = (connection.output(), connection.output().len());
        while !output.is_empty() {
            let (packet, length) = matip::decode(output).unwrap().expect("a whole packet");
            assert!(
                !matches!(packet, Packet::Data([]) | Packet::BadOpen(_) | Packet::Unknown(_)),
                "{packet:?}"
            );
            output = &output[length..];
        }
        self.written[id.0] += count as u64;
        self.engine.wrote(id, count);
        self.engine.tcp_acknowledged(id, self.written[id.0]);
        if self.engine.connection(id).hang_up().is_some() {
            self.engine.remove(id);
            self.open.retain(|&other| other != id);
        }
    }
}
