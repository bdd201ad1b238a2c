//! Starts the demo's switch, a real `matip serve`: on the test bed or, without privileges, on loopback.

use std::fmt::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use matip_client::{Client, Settings};
use matip_wire::matip::{self, Hld};
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use super::script::{GROUP, GROUP_MEMBERS, LINKS};
use crate::bed::Bed;
use crate::process::SwitchProcess;

/// How long any one step may take.
pub const TIMEOUT: Duration = Duration::from_secs(10);

/// Fields are dropped in order, so the switch ends before its bed and its folder go.
pub struct DemoSetup {
    pub switch: SwitchProcess,
    bed: Option<Bed>,
    _folder: TempDir,
}

impl DemoSetup {
    pub fn new(program: &Path, bed: Option<Bed>) -> Result<Self> {
        let folder =
            TempDir::with_prefix("matip-demo-").context("cannot make a scratch folder; set TMPDIR")?;
        let side = bed.as_ref().map(|bed| &bed.switch);
        let switch = SwitchProcess::start(program, &configuration(bed.as_ref())?, folder.path(), side)?;
        Ok(Self { switch, bed, _folder: folder })
    }

    /// Opens the session of the link with this index in [`LINKS`], on an ordinary kernel socket.
    pub fn open(&self, link: usize) -> Result<Client> {
        let address = self.switch.address();
        let connect = || {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
            socket.connect_timeout(&address.into(), TIMEOUT).map(|()| socket)
        };
        let socket = self.bed.as_ref().map_or_else(connect, |bed| bed.peers.run(connect))?;
        let (batap, hld) = (LINKS[link].batap, Some(hld(link)));
        let settings = Settings { batap, hld, timeout: TIMEOUT, tries: 1, ..Settings::default() };
        Ok(Client::open(std::net::TcpStream::from(socket), settings)?)
    }
}

/// The links share one source address, so their HLDs tell them apart.
fn hld(link: usize) -> Hld {
    Hld(0x1001 + link as u16)
}

fn configuration(bed: Option<&Bed>) -> Result<String> {
    let (listen, source) = match bed {
        Some(Bed { switch, peers, .. }) => {
            let (address, interface) = (SocketAddr::from((switch.ipv4[0], matip::PORT)), &switch.interface);
            (format!("address = '{address}'\nbackend = 'xdp'\ninterface = '{interface}'"), peers.ipv4[0])
        }
        None => ("address = '127.0.0.1:0'\nbackend = 'kernel'".to_owned(), Ipv4Addr::LOCALHOST),
    };
    let mut text = format!("[journal]\nsegment_size = '256KiB'\n[[listen]]\n{listen}\n");
    writeln!(text, "[[group]]\naddress = '{GROUP}'\nmembers = {GROUP_MEMBERS:?}")?;
    for (index, link) in LINKS.iter().enumerate() {
        let (name, batap, hld) = (link.name, link.batap, hld(index));
        writeln!(text, "[[link]]\nname = '{name}'\nbatap = {batap}\nallow = ['{source}']\npeer_hld = {hld}")?;
        writeln!(text, "[[route]]\nmatch = '{}'\nlink = '{name}'", link.route)?;
    }
    Ok(text)
}
