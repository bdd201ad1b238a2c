//! A stretch of network between nodes on loopback, which can be slow or cut.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, mpsc};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

pub struct Relay {
    pub address: SocketAddr,
    path: Arc<Path>,
}

#[derive(Default)]
struct Path {
    round_trip_ms: AtomicU64,
    is_cut: AtomicBool,
    holds_replies: AtomicBool,
}

impl Path {
    fn round_trip(&self) -> Duration {
        Duration::from_millis(self.round_trip_ms.load(Relaxed))
    }
}

impl Relay {
    pub fn to(target: SocketAddr) -> Relay {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Relay { address: listener.local_addr().unwrap(), path: Arc::default() };
        let path = relay.path.clone();
        spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| !path.is_cut.load(Relaxed)) {
                let path = path.clone();
                spawn(move || {
                    // TCP's handshake takes one round trip.
                    sleep(path.round_trip());
                    let Ok(far) = TcpStream::connect(target) else { return };
                    carry(near.try_clone().unwrap(), far.try_clone().unwrap(), path.clone(), false);
                    carry(far, near, path, true);
                });
            }
        });
        relay
    }

    pub fn set_round_trip(&self, milliseconds: u64) {
        self.path.round_trip_ms.store(milliseconds, Relaxed);
    }

    /// Holds back what the target sends, or lets it through again.
    pub fn hold_replies(&self, hold: bool) {
        self.path.holds_replies.store(hold, Relaxed);
    }

    /// Cuts the relay permanently.
    pub fn cut(&self) {
        if !self.path.is_cut.swap(true, Relaxed) {
            let _wakes_the_listener = TcpStream::connect(self.address);
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.cut();
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, path: Arc<Path>, is_reply: bool) {
    let (sender, under_way) = mpsc::channel();
    to.set_nodelay(true).unwrap();
    let own_path = path.clone();
    spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && !path.is_cut.load(Relaxed)
            && sender.send((Instant::now() + path.round_trip() / 2, buffer[..length].to_vec())).is_ok()
        {
        }
    });
    spawn(move || {
        let _ = under_way.iter().try_for_each(|(due, bytes)| {
            sleep(due.saturating_duration_since(Instant::now()));
            while is_reply && own_path.holds_replies.load(Relaxed) && !own_path.is_cut.load(Relaxed) {
                sleep(Duration::from_millis(1));
            }
            to.write_all(&bytes)
        });
        let _ = to.shutdown(Shutdown::Both);
    });
}
