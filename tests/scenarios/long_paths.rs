//! A link without BATAP at a distance: its credit fills the path, and still lets an urgent message pass a backlog.

use std::thread;
use std::time::Duration;

use matip_common::limits::SEND_AHEAD_BYTES;
use matip_lab::bed::{BedOptions, Faults};

use crate::admin::{link, wait_for_link};
use crate::harness::*;
use crate::network::faulty;

on_the_bed! {
    a_backlog_fills_a_long_path: with_round_trip(200),
    an_urgent_message_passes_a_backlog_for_a_slow_reader: with_round_trip(20),
}

const MESSAGE_BYTES: usize = 16_000;

fn with_round_trip(milliseconds: u64) -> BedOptions {
    faulty(Faults { delay: Duration::from_millis(milliseconds) / 2, ..Faults::default() })
}

fn deferred(number: usize) -> String {
    padded("BA", number, MESSAGE_BYTES).replacen("QU", "QD", 1)
}

/// Starts a switch, and has AA send so many messages to BA, which is not connected.
fn start_with_backlog(site: &mut Site, count: usize) -> (Hub<'_>, Peer) {
    site.journal = "segment_size = '4MiB'";
    let hub = site.start(&plain_pair());
    let aa = hub.plain(AA);
    (0..count).for_each(|number| aa.send_data(&deferred(number)));
    hub.expect_count("queued", count);
    (hub, aa)
}

fn a_backlog_fills_a_long_path(mut site: Site) {
    const BACKLOG: usize = 600;
    let (hub, _aa) = start_with_backlog(&mut site, BACKLOG);
    let ba = hub.plain(BA);
    thread::scope(|scope| {
        scope.spawn(|| (0..BACKLOG).for_each(|number| ba.expect_data(&deferred(number))));
        wait_until("far more is in flight than is sent ahead of the window", || {
            link(&hub, "BA")["in_flight"].as_u64().unwrap() as usize * MESSAGE_BYTES > 4 * SEND_AHEAD_BYTES
        });
    });
    hub.expect_count("delivered", BACKLOG);
    assert_eq!(hub.count("marked"), 0);
}

fn an_urgent_message_passes_a_backlog_for_a_slow_reader(mut site: Site) {
    const BACKLOG: usize = 300;
    const READ_AT_ONCE: usize = 100;
    let (hub, aa) = start_with_backlog(&mut site, BACKLOG);
    let socket = hub.site.socket(BA.host);
    socket.set_recv_buffer_size(200 << 10).unwrap();
    let buffer_bytes = socket.recv_buffer_size().unwrap();
    socket.connect(&hub.address.into()).unwrap();
    let ba = Peer::new(socket);
    ba.open(OPEN_PLAIN);

    // The window opens wide, and then the reader stops.
    (0..READ_AT_ONCE).for_each(|number| ba.expect_data(&deferred(number)));
    wait_for_link(&hub, "BA", |link| {
        link["tcp"]["send_window_bytes"].as_u64().is_some_and(|bytes| bytes < 1500)
    });
    aa.send_data(&numbered("BA", 0));
    hub.expect_count("queued", BACKLOG + 1);

    let mut rest: Vec<_> = (READ_AT_ONCE..=BACKLOG).map(|_| ba.payload()).collect();
    let ahead = rest.iter().position(|payload| *payload == numbered("BA", 0)).expect("the urgent message");
    assert!(
        ahead * MESSAGE_BYTES <= buffer_bytes + SEND_AHEAD_BYTES + MESSAGE_BYTES,
        "{ahead} messages came first"
    );
    rest.remove(ahead);
    assert!(rest.into_iter().eq((READ_AT_ONCE..BACKLOG).map(deferred)), "the backlog keeps its order");
}
