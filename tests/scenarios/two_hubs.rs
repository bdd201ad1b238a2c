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

fn accept(sender: &Peer, message: &str, serial: usize) {
    sender.send_data(&first_copy(message, serial));
    sender.expect_acknowledgements([serial]);
}

/// Counts the unmarked copies of the message in a packet, and returns its serial.
fn note(packet: &[u8], unmarked: &mut BTreeMap<String, usize>) -> usize {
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
    accept(&london, &eastern, 1);
    for (peer, share) in [(&oslo, "OSLKKZZ"), (&new_york, "JFKKKZZ"), (&chicago, "ORDKKZZ")] {
        peer.expect_data(&first_copy(&format!("\r\n\x01QU {share}\r\n.\x1F{eastern}"), 1));
        peer.acknowledge(1);
    }
    let western = message("QU LHRKKZZ", "FROM CHICAGO");
    accept(&chicago, &western, 1);
    london.expect_data(&first_copy(&western, 1));
    london.acknowledge(1);
    accept(&chicago, &message("QU SYDKKZZ", "TO NOBODY"), 2);

    // Each hub took in three messages, of which each is accounted for, so none is still going round.
    for (hub, accepted, delivered) in [(&east, 3, 3), (&west, 3, 4)] {
        hub.expect_count("intercepted", 1);
        hub.expect_count("delivered", delivered);
        assert_eq!((hub.count("accepted"), hub.count("queued")), (accepted, delivered as u64));
    }
    [london, oslo, new_york, chicago].iter().for_each(Peer::expect_nothing);
}

#[test]
fn a_hub_that_is_killed_under_load_loses_nothing_and_doubles_nothing_unmarked() {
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
                (1..).zip(&messages).for_each(|(serial, message)| accept(&sender, message, serial))
            });
            (0..MESSAGES / 4).for_each(|_| receiver.acknowledge(note(&receiver.packet(), &mut unmarked)));
            // So the trunk, too, has messages in flight when the far hub dies.
            kill_process(Pid::from_raw(far.switch().pid() as i32).unwrap(), Signal::STOP).unwrap();
        });
        far.kill();
        while let Ok(packet) = read_packet(&receiver.stream) {
            note(&packet, &mut unmarked);
        }

        let far = sites[1].start_verbatim(&host.rebind(victim));
        let receiver = open(&far, to);
        // Order holds from link to link, so nothing that was sent before this can come after it.
        let last = message(address, "LAST");
        accept(&sender, &last, MESSAGES + 1);
        while unmarked.remove(&last).is_none() {
            receiver.acknowledge(note(&receiver.packet(), &mut unmarked));
        }
        assert_eq!(unmarked.len(), MESSAGES);
        assert!(messages.iter().all(|message| unmarked[message] <= 1), "{unmarked:?}");
        near.expect_count("delivered", MESSAGES + 1);
        assert_eq!((near.count("intercepted"), far.count("intercepted")), (0, 0));
    }
}
