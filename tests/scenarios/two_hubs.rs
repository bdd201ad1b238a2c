//! The two switches of examples/two-hubs, which divide the addresses and are joined by a trunk.

use std::collections::BTreeMap;
use std::net::TcpStream;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::*;

const EAST: &str = include_str!("../../examples/two-hubs/east.toml");
const WEST: &str = include_str!("../../examples/two-hubs/west.toml");
const LONDON: u16 = 0x1111;
const OSLO: u16 = 0x1112;
const NEW_YORK: u16 = 0x2221;
const CHICAGO: u16 = 0x2222;

fn open(hub: &Hub, hld: u16) -> Peer {
    let peer = Peer::new(TcpStream::connect(hub.address).unwrap().into());
    peer.open(&batap_open_with_hlds(hld, 0));
    peer
}

/// Records the message in a packet, counting it if it is unmarked, and returns its serial.
fn record(packet: &[u8], unmarked: &mut BTreeMap<String, usize>) -> usize {
    let (message, trailer) = str::from_utf8(&packet[4..]).unwrap().split_at(packet.len() - 8);
    *unmarked.entry(message.to_owned()).or_default() += usize::from(!trailer.starts_with('P'));
    trailer[1..].parse().unwrap()
}

#[test]
fn each_addressee_gets_one_copy_and_an_unroutable_one_stops_at_the_far_hub() {
    let (sites, host) = ([Site::loopback(), Site::loopback()], UniqueLoopback::new());
    let (east, west) =
        (sites[0].start_verbatim(&host.rebind(EAST)), sites[1].start_verbatim(&host.rebind(WEST)));
    let [london, oslo] = [LONDON, OSLO].map(|hld| open(&east, hld));
    let [new_york, chicago] = [NEW_YORK, CHICAGO].map(|hld| open(&west, hld));

    // The normal line names Oslo on both hubs, and only the short block keeps west from serving it again.
    let eastern = message("QU OSLKKZZ JFKKKZZ ORDKKZZ NRTKKZZ", "FROM LONDON");
    london.hand_over(&eastern, 1);
    for (peer, addressee) in [(&oslo, "OSLKKZZ"), (&new_york, "JFKKKZZ"), (&chicago, "ORDKKZZ")] {
        peer.expect_and_acknowledge(&format!("\r\n\x01QU {addressee}\r\n.\x1F{eastern}"), 1);
    }
    let western = message("QU LHRKKZZ", "FROM CHICAGO");
    chicago.hand_over(&western, 1);
    london.expect_and_acknowledge(&western, 1);
    chicago.hand_over(&message("QU SYDKKZZ", "TO NOBODY"), 2);

    // Each hub accepted three messages and accounts for all of them, so none is still looping.
    for (hub, accepted, delivered) in [(&east, 3, 3), (&west, 3, 4)] {
        hub.expect_count("intercepted", 1);
        hub.expect_count("delivered", delivered);
        assert_eq!((hub.count("accepted"), hub.count("queued")), (accepted, delivered as u64));
    }
    [london, oslo, new_york, chicago].iter().for_each(Peer::expect_nothing);
}

#[test]
fn a_hub_that_is_killed_under_load_loses_nothing_and_duplicates_nothing_unmarked() {
    const MESSAGES: usize = 600;
    for (victim, survivor, from, to, address) in
        [(WEST, EAST, LONDON, NEW_YORK, "QU JFKKKZZ"), (EAST, WEST, CHICAGO, OSLO, "QU OSLKKZZ")]
    {
        let (sites, host) = ([Site::loopback(), Site::loopback()], UniqueLoopback::new());
        let (near, far) =
            (sites[0].start_verbatim(&host.rebind(survivor)), sites[1].start_verbatim(&host.rebind(victim)));
        let (sender, receiver) = (open(&near, from), open(&far, to));
        let messages: Vec<_> =
            (1..=MESSAGES).map(|number| message(address, &format!("NUMBER {number}"))).collect();
        let mut unmarked = BTreeMap::new();

        std::thread::scope(|scope| {
            // The near hub goes on accepting all the while.
            scope.spawn(|| {
                (1..).zip(&messages).for_each(|(serial, message)| sender.hand_over(message, serial))
            });
            (0..MESSAGES / 4).for_each(|_| receiver.acknowledge(record(&receiver.packet(), &mut unmarked)));
            // Freezing the far hub first leaves messages in flight on the trunk when that hub is killed.
            kill_process(Pid::from_raw(far.switch().pid() as i32).unwrap(), Signal::STOP).unwrap();
        });
        far.kill();
        while let Ok(packet) = read_packet(&receiver.stream) {
            record(&packet, &mut unmarked);
        }

        let far = sites[1].start_verbatim(&host.rebind(victim));
        let receiver = open(&far, to);
        // Order holds from link to link, so nothing that was sent before this can come after it.
        let last = message(address, "LAST");
        sender.hand_over(&last, MESSAGES + 1);
        while unmarked.remove(&last).is_none() {
            receiver.acknowledge(record(&receiver.packet(), &mut unmarked));
        }
        assert_eq!(unmarked.len(), MESSAGES);
        assert!(messages.iter().all(|message| unmarked[message] <= 1), "{unmarked:?}");
        near.expect_count("delivered", MESSAGES + 1);
        assert_eq!((near.count("intercepted"), far.count("intercepted")), (0, 0));
    }
}
