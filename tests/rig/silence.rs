//! The kernel backend's limit on silence, on a kernel whose zero-window probes grow further apart than that limit.

use std::net::SocketAddr;
use std::time::Duration;

use socket2::Type;

use crate::bytes::*;
use crate::host::{Host, Setup};
use crate::hub::Hub;
use crate::partners::{self, HUB};
use crate::peer::Peer;

/// After this long, two probes have been 102 s apart.
const SHUT_FOR: Duration = Duration::from_secs(240);

pub fn only_a_dead_peer_is_cut(kernel: &str, setup: Setup) {
    let host = Host::boot(kernel, setup);
    let link = |(partner, name)| {
        let allow = partners::address(partner);
        format!(
            "[[link]]\nname = '{name}'\nbatap = false\nallow = ['{allow}']\n[[route]]\nmatch = '?????{name}'\nlink = '{name}'\n"
        )
    };
    let links = [(0, "AA"), (2, "BA"), (4, "CX")];
    host.write("matip.toml", &format!("[[listen]]\naddress = '0.0.0.0'\n{}", links.map(link).concat()));
    let hub = Hub::start(&host);
    let [sender, slow, _dead] = links.map(|(partner, _)| {
        let socket = partners::bound(&host.outside, partner, Type::STREAM, 0);
        socket.set_recv_buffer_size(4096).unwrap();
        socket.connect(&SocketAddr::new(HUB[0], 351).into()).unwrap();
        let peer = Peer::new(socket);
        peer.open(OPEN_PLAIN);
        peer
    });
    let remove = format!("ip address del {}/24 dev tap0", partners::address(4));
    assert!(host.outside.command("sh").args(["-c", &remove]).status().unwrap().success());
    sender.send_data(&padded("BA", 1, 60_000));
    sender.send_data(&numbered("CX", 1));

    let is_cut = |link: &str| hub.log().contains(&format!("session ended link=\"{link}\""));
    std::thread::sleep(SHUT_FOR / 2);
    assert!(is_cut("CX"));
    std::thread::sleep(SHUT_FOR / 2);
    slow.expect_data(&padded("BA", 1, 60_000));
    assert!(!is_cut("BA"));
}
