//! The two switches of examples/two-hubs, which divide the addresses and are joined by a trunk.

use std::collections::BTreeMap;
use std::net::TcpStream;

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

#[test]
fn each_addressee_gets_one_copy_and_an_unroutable_one_stops_at_the_far_hub() {
    let (sites, host) = ([Site::loopback(), Site::loopback()], OwnHost::new());
    let (east, west) = (sites[0].start_whole(&host.adopt(EAST)), sites[1].start_whole(&host.adopt(WEST)));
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
        let (sites, host) = ([Site::loopback(), Site::loopback()], OwnHost::new());
        let (near, far) =
            (sites[0].start_whole(&host.adopt(survivor)), sites[1].start_whole(&host.adopt(victim)));
        let (sender, receiver) = (open(&near, from), open(&far, to));
        let messages: Vec<_> =
            (1..=MESSAGES).map(|number| message(address, &format!("NUMBER {number}"))).collect();
        let mut unmarked = BTreeMap::new();
        let receive = |receiver: &Peer, unmarked: &mut BTreeMap<String, usize>| {
            let payload = receiver.payload();
            let (message, trailer) = payload.split_at(payload.len() - 4);
            *unmarked.entry(message.to_owned()).or_default() += usize::from(!trailer.starts_with('P'));
            receiver.acknowledge(trailer[1..].parse().unwrap());
        };

        std::thread::scope(|scope| {
            // The near hub goes on accepting all the while.
            scope.spawn(|| {
                (1..).zip(&messages).for_each(|(serial, message)| accept(&sender, message, serial))
            });
            (0..MESSAGES / 4).for_each(|_| receive(&receiver, &mut unmarked));
            far.kill();
        });
        // What the dead hub had sent counts too.
        while let Ok(packet) = read_packet(&receiver.stream) {
            let message = String::from_utf8(packet[4..packet.len() - 4].to_vec()).unwrap();
            *unmarked.entry(message).or_default() += usize::from(packet[packet.len() - 4] != b'P');
        }

        let far = sites[1].start_whole(&host.adopt(victim));
        let receiver = open(&far, to);
        // Order holds from link to link, so nothing that was sent before this can come after it.
        let last = message(address, "LAST");
        accept(&sender, &last, MESSAGES + 1);
        while unmarked.remove(&last).is_none() {
            receive(&receiver, &mut unmarked);
        }
        assert_eq!(unmarked.len(), MESSAGES);
        assert!(messages.iter().all(|message| unmarked[message] <= 1), "{unmarked:?}");
        near.expect_count("delivered", MESSAGES + 1);
        assert_eq!((near.count("intercepted"), far.count("intercepted")), (0, 0));
    }
}
