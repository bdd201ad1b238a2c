//! Three nodes with a network namespace each, on one bridge with their partners.

use std::net::IpAddr;
use std::time::Duration;

use matip_common::limits::FLOATING_ANNOUNCEMENTS;
use matip_lab::bed::Bed;
use matip_net::netlink;

use super::*;

/// On a busy machine, several elections may fail before one holds.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(60);
const FLOATING_HOST: u8 = 10;
const PORT: u16 = 7351;

/// How partners find the leader.
#[derive(Clone, Copy, PartialEq)]
pub enum Discovery {
    EachAddress,
    Floating,
}

pub struct Lan {
    pub sites: [Site; 3],
    pub discovery: Discovery,
    pub links: Vec<String>,
    pub lease: &'static str,
}

/// What is lost on the way from one node to another.
#[derive(Clone, Copy, Debug)]
pub enum Loss {
    Packets,
    /// Only the packets of connections that the node opens are lost. It still answers the other node's calls.
    Calls,
}

/// The loss lasts until this is dropped.
pub struct Cut<'a> {
    bed: &'a Bed,
    undo: String,
}

impl Drop for Cut<'_> {
    fn drop(&mut self) {
        ip(self.bed, &self.undo);
    }
}

fn ip(bed: &Bed, arguments: &str) {
    output(bed.switch.command("ip").args(arguments.split(' ')));
}

impl Lan {
    pub fn new(backend: Backend, discovery: Discovery, links: Vec<String>) -> Option<Lan> {
        let sites = Site::bridged(backend)?;
        sites.iter().for_each(write_key);
        Some(Lan { sites, discovery, links, lease: "1s" })
    }

    fn bed(&self, node: usize) -> &Bed {
        self.sites[node].bed.as_ref().unwrap()
    }

    fn address(&self, node: usize) -> IpAddr {
        self.bed(node).switch.ipv4[0].into()
    }

    fn floating(&self) -> IpAddr {
        self.sites[0].host(FLOATING_HOST)
    }

    /// The addresses that a partner tries in turn.
    pub fn partner_addresses(&self) -> Vec<SocketAddr> {
        let hosts = match self.discovery {
            Discovery::EachAddress => (0..3).map(|node| self.address(node)).collect(),
            Discovery::Floating => vec![self.floating()],
        };
        hosts.into_iter().map(|host| SocketAddr::new(host, 351)).collect()
    }

    pub fn start(&self, node: usize) -> Hub<'_> {
        let members = [0, 1, 2].map(|node| format!("{} = '{}:{PORT}'", NAMES[node], self.address(node)));
        let (site, name, members, lease) = (&self.sites[node], NAMES[node], members.join(", "), self.lease);
        let mut parts = self.links.clone();
        parts.push(format!(
            "[cluster]\nnode = '{name}'\nmembers = {{ {members} }}\nkey_file = 'cluster.key'\nlease = '{lease}'"
        ));
        if self.discovery == Discovery::Floating {
            let floating = self.floating();
            let nic = if site.backend == Backend::Xdp { "interface = 'switch0'" } else { "" };
            parts.push(format!("floating = {{ address = '{floating}/24', interface = 'switch0' }}"));
            parts.push(format!("[[listen]]\naddress = '{floating}:351'\n{nic}"));
        }
        site.start(&parts)
    }

    pub fn form(&self) -> [Hub<'_>; 3] {
        let hubs = [0, 1, 2].map(|node| self.start(node));
        hubs[0].matip(&["cluster", "init"]);
        hubs.iter().for_each(expect_vote);
        hubs
    }

    pub fn cut(&self, from: usize, to: usize, loss: Loss) -> Cut<'_> {
        let to = self.address(to);
        let (table, entry) = match loss {
            // The packets go to a MAC address that nobody has, so the sender gets no error.
            Loss::Packets => {
                ("neighbour", format!("{to} dev switch0 lladdr 02:00:00:00:00:99 nud permanent"))
            }
            Loss::Calls => ("rule", format!("to {to} ipproto tcp dport {PORT} blackhole")),
        };
        let verb = if table == "rule" { "add" } else { "replace" };
        ip(self.bed(from), &format!("{table} {verb} {entry}"));
        Cut { bed: self.bed(from), undo: format!("{table} delete {entry}") }
    }

    pub fn holds_floating(&self, node: usize) -> bool {
        self.bed(node).switch.run(|| netlink::lifetime_of(self.floating())).unwrap().is_some()
    }

    /// The node that the partners' frames for the floating address go to.
    pub fn floats_to(&self) -> Option<usize> {
        let (peers, own) = (&self.bed(0).peers, self.sites[0].host(AA.host));
        let index = peers.device().unwrap().index;
        let mac = peers.run(|| netlink::next_hop(index, own, self.floating())).unwrap()?;
        (0..3).find(|&node| self.bed(node).switch.device().unwrap().mac == mac)
    }
}

/// Waits until the node itself knows that it counts for a majority.
pub fn expect_vote(hub: &Hub) {
    wait_within(LONG_TIMEOUT, "a node votes", || {
        std::thread::sleep(Duration::from_millis(20));
        matches!(hub.get("/cluster")["role"].as_str(), Some("leader" | "follower"))
    });
}

#[test]
fn a_leader_that_resumes_does_not_take_the_floating_address_back() {
    let Some(mut lan) = Lan::new(Backend::Kernel, Discovery::Floating, vec![AA.batap("")]) else { return };
    lan.lease = "2s";
    let [a, b, c] = lan.form();
    wait_until("the partners know a", || lan.floats_to() == Some(0));
    let frozen = a.freeze();
    let next = 1 + leader(&[&b, &c]);
    // Wait until the successor has stopped its frequent announcements, which would hide a wrong one.
    std::thread::sleep(FLOATING_ANNOUNCEMENTS + Duration::from_millis(500));
    assert_eq!((lan.floats_to(), lan.holds_floating(0)), (Some(next), false));
    drop(frozen);
    a.expect_log("no longer serving");
    wait_until("a stands by", || link(&a, "AA")["state"] == "standby");
    assert_eq!((lan.floats_to(), lan.holds_floating(0)), (Some(next), false));
}
