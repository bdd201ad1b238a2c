//! The workloads of the micro-benchmarks: their configurations, their messages, and the bytes that each receiver must get.

use std::fmt::Write;
use std::sync::Arc;

use matip_common::mailbox::Waker;
use matip_config::Config;
use matip_engine::Topology;
use matip_journal::MemoryLog;
use matip_lab::bench::hub::mix::{self, Mix};
use matip_record::WorkerId;
use matip_record::log::StoredState;

const MESSAGE_BYTES: usize = 200;

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub sessions: usize,
    pub window: usize,
    /// Whether the links have BATAP, and the workers write all that a journal needs.
    pub stored: bool,
    pub workers: usize,
    shape: Shape,
}

/// All but `Hub` are messages of 200 bytes.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// Session `i` sends to session `i ^ 1`.
    Pairs,
    /// Each addressee is on another link.
    FourLinks,
    FourOnOneLink,
    /// As `Pairs`, in each of the [`UNTIDY`] forms in turn.
    Untidy,
    RandomLinks,
    Hub,
}

const CHATTY: Workload =
    Workload { name: "chatty", sessions: 256, window: 1, stored: false, workers: 1, shape: Shape::Pairs };
const STORED: Workload = Workload { name: "stored", window: 10, stored: true, ..CHATTY };
const HUB: Workload = Workload {
    name: "hub",
    sessions: mix::LINKS as usize,
    window: mix::WINDOW as usize,
    shape: Shape::Hub,
    ..STORED
};

pub const WORKLOADS: [Workload; 11] = [
    CHATTY,
    Workload { name: "windowed", window: 10, ..CHATTY },
    Workload { name: "bulk", sessions: 16, window: 256, ..CHATTY },
    STORED,
    Workload { name: "four-links", shape: Shape::FourLinks, ..STORED },
    Workload { name: "four-on-one-link", shape: Shape::FourOnOneLink, ..STORED },
    Workload { name: "untidy", shape: Shape::Untidy, ..STORED },
    Workload { name: "random", shape: Shape::RandomLinks, ..STORED },
    Workload { name: "random-32", shape: Shape::RandomLinks, workers: 32, ..STORED },
    HUB,
    Workload { name: "hub-32", workers: 32, ..HUB },
];

/// What stands before and after the text. `<A>` is the addressees, and `<O>` the origin.
type Form = (&'static str, &'static str);

const CANONICAL: Form = ("\r\n\x01QU <A>\r\n.<O> 140915\r\n\x02", "\r\n\x03");
const UNTIDY: [Form; 8] = [
    ("QU <A>\r\n.<O> 140915\r\n", "\r\n"),
    ("qu <a>\n.<o> 140915\n", "\n"),
    ("QU <A> .<O> 140915\r\n", ""),
    ("\n\x01QU <A>\n.<O> 140915\n\x02", "\n\x03"),
    (CANONICAL.0, "\r\n\x03\r\n"),
    ("\r\n\r\n\x01QU  <A> \r\n\r\n.<O> 140915 \r\n\x02", "\r\n\x03"),
    ("ZCZC LHA042 251200\r\nQU <A>\r\n.<O> 140915\r\n", "\r\nNNNN\r\n"),
    ("ZCZC LHA042 251200\r\n\x01QU <A>\r\n.<O> 140915\r\n\x02", "\r\n\x03"),
];

fn address(session: usize, department: usize) -> String {
    format!("AA{department}{session:02X}ZZ")
}

impl Workload {
    /// Link `n` is that of the session with the HLD `n`.
    pub fn config(&self) -> Config {
        let mut text = "durability = 'memory'\n[[listen]]\naddress = '192.0.2.1'\n".to_owned();
        for link in 0..self.sessions {
            let (Workload { window, stored, .. }, allow) = (self, "allow = ['192.0.2.0/24']");
            let _ = writeln!(text, "[[link]]\nname = 's{link}'\n{allow}\npeer_hld = {link}");
            let _ = writeln!(text, "batap = {stored}\nwindow = {window}");
            if self.shape == Shape::Hub {
                let _ = writeln!(text, "{}", mix::origins(link as u32));
                continue;
            }
            for address in (0..4).map(|department| address(link, department)) {
                let _ = writeln!(text, "[[route]]\nmatch = '{address}'\nlink = 's{link}'");
            }
        }
        if self.shape == Shape::Hub {
            text += &mix::routing();
        }
        Config::parse(&text, "rig.toml").unwrap()
    }

    /// A log in memory stands in for the journal, whose own thread is not measured here.
    pub fn open(
        &self,
        config: &Config,
        wakers: &[Arc<Waker>],
    ) -> (Arc<Topology>, StoredState, Vec<MemoryLog>) {
        let (stored, logs) = MemoryLog::open(config, wakers);
        let stored = StoredState { durable: self.stored, ..stored };
        (Topology::new(config, &stored, self.workers, |_, _| true).into(), stored, logs)
    }

    pub fn wakers(&self) -> Vec<Arc<Waker>> {
        (0..self.workers).map(|_| Waker::new().unwrap()).collect()
    }

    /// The sessions whose frames reach a worker. As with a NIC's hash, that has nothing to do with their links' numbers.
    pub fn sessions_of(&self, worker: WorkerId) -> Vec<usize> {
        let hash = |session: &usize| fastrand::Rng::with_seed(*session as u64).usize(..self.workers);
        (0..self.sessions).filter(|session| hash(session) == worker.index()).collect()
    }
}

/// A message as it is sent, and each receiver with what it must get.
pub struct Message {
    pub bytes: Vec<u8>,
    pub deliveries: Vec<(usize, Vec<u8>)>,
}

/// Makes a workload's messages. No two are the same.
pub struct Traffic {
    workload: Workload,
    mix: Option<Mix>,
    random: fastrand::Rng,
}

impl Traffic {
    pub fn new(workload: Workload) -> Traffic {
        let mix = (workload.shape == Shape::Hub).then(|| Mix::new(0..mix::LINKS, 0));
        Traffic { workload, mix, random: fastrand::Rng::with_seed(0) }
    }

    pub fn message(&mut self, sender: usize, sequence: u32) -> Message {
        let (sessions, shape) = (self.workload.sessions, self.workload.shape);
        let to: Vec<_> = match shape {
            Shape::Hub => return self.of_hub(sender, sequence),
            Shape::Pairs | Shape::Untidy => vec![(sender ^ 1, 0)],
            Shape::FourLinks => (1..=4).map(|other| (sender ^ other, 0)).collect(),
            Shape::FourOnOneLink => (0..4).map(|department| (sender ^ 1, department)).collect(),
            Shape::RandomLinks => vec![((sender + self.random.usize(1..sessions)) % sessions, 0)],
        };
        let addresses: Vec<_> = to.iter().map(|&(link, department)| address(link, department)).collect();
        let head = |form: &str| {
            let fields = [("<A>", addresses.join(" ")), ("<O>", address(sender, 0))];
            fields.iter().fold(form.to_owned(), |text, (name, value)| {
                text.replace(name, value).replace(&name.to_lowercase(), &value.to_lowercase())
            })
        };
        let form = if shape == Shape::Untidy { UNTIDY[sequence as usize % UNTIDY.len()] } else { CANONICAL };
        let mut text =
            format!("MVT\r\n{sequence}") + &"\r\nZZ412/14.LNXYZ.OSL AD0902/0914 EA1108 LHR".repeat(4);
        text.truncate(MESSAGE_BYTES - head(form.0).len() - form.1.len() - 1);
        let [bytes, canonical] = [form, CANONICAL].map(|form| format!("{}{text}X{}", head(form.0), form.1));
        let behind_short_block = |(&(link, _), address): (&(usize, _), &String)| {
            (link, format!("\r\n\x01QU {address}\r\n.\x1F{canonical}").into_bytes())
        };
        let deliveries = match shape {
            Shape::FourLinks => to.iter().zip(&addresses).map(behind_short_block).collect(),
            _ => vec![(to[0].0, canonical.into_bytes())],
        };
        Message { bytes: bytes.into_bytes(), deliveries }
    }

    fn of_hub(&self, sender: usize, sequence: u32) -> Message {
        let message = self.mix.as_ref().expect("the hub has a mix").message(sender as u32, sequence);
        let deliveries =
            message.deliveries().iter().map(|it| (it.link.into(), message.delivered(it).to_vec()));
        Message { bytes: message.sent().to_vec(), deliveries: deliveries.collect() }
    }
}
