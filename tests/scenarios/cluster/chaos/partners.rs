//! The load's peers as partners of a cluster: they look for the leader by themselves, and are told of no fault.

use std::io::Write;
use std::net::{Shutdown, SocketAddr};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::thread::{self, Scope, sleep};
use std::time::{Duration, Instant};

use crate::cluster::lan::Lan;
use crate::harness::*;
use crate::journal::load::{Load, RECEIVERS, SENDERS};

/// After this long without traffic, a partner tries the next address.
const SILENCE: Duration = Duration::from_millis(1500);
const PAUSE: Duration = Duration::from_millis(30);

/// Sets its flag however the scope ends, so that a failure does not wait for the partners for ever.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Shuts the connections down when dropped, which ends the threads that still read them.
struct Connections(Vec<Weak<Peer>>);

impl Drop for Connections {
    fn drop(&mut self) {
        self.0.iter().filter_map(Weak::upgrade).for_each(|peer| drop(peer.stream.shutdown(Shutdown::Both)));
    }
}

/// Has the partners play the load for as long as `work` takes.
pub fn play(lan: &Lan, load: &Load, work: impl FnOnce()) {
    let over = &AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = StopOnDrop(over);
        for index in 0..2 {
            scope.spawn(move || send(lan, load, index, over));
            scope.spawn(move || receive(lan, load, index, over, scope));
        }
        work();
    });
}

/// Connects to one address after another, and yields each connection once it has sent its session open.
pub fn dial<'a>(
    lan: &'a Lan,
    partner: Partner,
    open: &'a [u8],
    is_over: impl Fn() -> bool + 'a,
) -> impl Iterator<Item = Peer> + 'a {
    let connect = move |address: SocketAddr| {
        sleep(PAUSE);
        let socket = lan.sites[0].socket(partner.host);
        socket.connect_timeout(&address.into(), SILENCE / 2).ok()?;
        let peer = Peer::new(socket);
        (&peer.stream).write_all(open).ok().map(|()| peer)
    };
    lan.partner_addresses().into_iter().cycle().take_while(move |_| !is_over()).filter_map(connect)
}

pub fn is_accepted(peer: &Peer) -> bool {
    read_packet(&peer.stream).is_ok_and(|packet| packet == ACCEPT)
}

/// A sender has one session at a time, and repeats on the next what the last left unacknowledged.
fn send(lan: &Lan, load: &Load, sender: usize, over: &AtomicBool) {
    for peer in dial(lan, SENDERS[sender], OPEN_BATAP, || over.load(Relaxed)) {
        peer.stream.set_read_timeout(Some(SILENCE)).unwrap();
        if is_accepted(&peer) {
            thread::scope(|scope| {
                let session = scope.spawn(|| load.send(sender, &peer));
                while !session.is_finished() && !over.load(Relaxed) {
                    sleep(PAUSE);
                }
                let _ = peer.stream.shutdown(Shutdown::Both);
            });
        }
    }
}

/// A receiver keeps its old connections open, so it still takes what a frozen leader sends when that resumes.
fn receive<'scope>(
    lan: &Lan,
    load: &'scope Load,
    receiver: usize,
    over: &AtomicBool,
    scope: &'scope Scope<'scope, '_>,
) {
    let mut all = Connections(Vec::new());
    for peer in dial(lan, RECEIVERS[receiver], [OPEN_BATAP, OPEN_PLAIN][receiver], || over.load(Relaxed)) {
        peer.stream.set_read_timeout(None).unwrap();
        let peer = Arc::new(peer);
        all.0.retain(|peer| peer.strong_count() > 0);
        all.0.push(Arc::downgrade(&peer));
        let session = scope.spawn(move || {
            if is_accepted(&peer) {
                load.receive(receiver, &peer);
            }
        });
        let copies = || load.copies(receiver);
        let mut heard = (copies(), Instant::now());
        while !session.is_finished() && heard.1.elapsed() < SILENCE && !over.load(Relaxed) {
            sleep(PAUSE);
            if copies() != heard.0 {
                heard = (copies(), Instant::now());
            }
        }
    }
}
