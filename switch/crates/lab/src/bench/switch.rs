//! MATIP switches as subjects: this switch, started for each trial, or any switch that the user runs elsewhere.

use std::fmt::Write;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::Result;
use ipnet::IpNet;
use matip_common::limits::MAX_BENCH_WINDOW;
use matip_config::Transport;

use super::figures::{self, Trial, TrialHost};
use super::hub::mix;
use super::load::{self, Server};
use super::protocol::{self, Matip, Protocol};
use super::site::{SocketKind, TrialSite};
use super::workload::Workload;
use super::{RunConfig, Subject, certificate, messages};
use crate::process::SwitchProcess;

#[derive(Clone, Copy, Debug)]
pub struct SwitchSettings {
    pub backend: SocketKind,
    pub batap: bool,
    /// Whether messages go through the journal.
    pub sync: bool,
}

impl SwitchSettings {
    /// The subject's name, such as "xdp" or "kernel-sync".
    pub fn name(&self) -> String {
        let backend = if self.backend == SocketKind::Xdp { "xdp" } else { "kernel" };
        format!("{backend}{}", if self.sync { "-sync" } else { "" })
    }

    /// The configuration of a switch that serves `workload` at `site`, with a link for each session.
    pub fn configuration(
        &self,
        workload: &Workload,
        site: &TrialSite,
        interface: Option<&str>,
        cores: Option<&[usize]>,
    ) -> String {
        self.preamble(workload, site, interface, cores) + &self.links(workload, site)
    }

    pub fn links(&self, workload: &Workload, site: &TrialSite) -> String {
        let link_config = link_config(self.batap.then_some(workload.link_window().min(MAX_BENCH_WINDOW)));
        if workload.hub {
            let keys: Vec<_> =
                (0..mix::LINKS).map(|link| format!("{link_config}\n{}", mix::origins(link))).collect();
            return links(&site.sources, &keys, 0) + &mix::routing();
        }
        links(&site.sources, &vec![link_config; workload.sessions as usize], workload.routes)
    }

    /// The configuration without its links and routes.
    fn preamble(
        &self,
        workload: &Workload,
        site: &TrialSite,
        interface: Option<&str>,
        cores: Option<&[usize]>,
    ) -> String {
        let mut text = format!("durability = \"{}\"\n", if self.sync { "sync" } else { "memory" });
        if let Some(cores) = cores {
            let _ = writeln!(text, "cores = {cores:?}");
        }
        let _ = write!(text, "\n[[listen]]\naddress = \"{}\"\n", site.server);
        if site.transport == Transport::Udp {
            text += "transport = \"udp\"\n";
        }
        if site.tls.is_some() {
            text += &certificate::listener_key();
        }
        let Some(name) = interface.filter(|_| self.backend == SocketKind::Xdp) else {
            return text + "backend = \"kernel\"\n";
        };
        // A ring must hold all the frames that can be in flight.
        let (name, slots) = (toml::Value::from(name), super::site::ring_size(workload));
        format!(
            "{text}backend = \"xdp\"\ninterface = {name}\n\n[[interface]]\nname = {name}\nring_size = {slots}\n"
        )
    }
}

/// The keys of a link with this BATAP window, or without BATAP.
pub(super) fn link_config(window: Option<u32>) -> String {
    window.map_or("batap = false".into(), |window| format!("batap = true\nwindow = {window}"))
}

/// Writes a link for each of the `link_configs`, and routes that lead to the links round-robin.
pub(super) fn links(sources: &[IpAddr], link_configs: &[String], routes: u32) -> String {
    let sources = IpNet::aggregate(&sources.iter().map(|&source| source.into()).collect());
    let allow: Vec<_> = sources.iter().map(IpNet::to_string).collect();
    let mut text = String::new();
    for (link, keys) in (0..).zip(link_configs) {
        let hld = protocol::hld(link);
        let _ = write!(text, "\n[[link]]\nname = \"s{link}\"\nallow = {allow:?}\npeer_hld = {hld}\n{keys}\n");
    }
    for route in 0..routes {
        let (address, link) = (messages::address(route), route as usize % link_configs.len());
        let _ = write!(text, "\n[[route]]\nmatch = \"{}\"\nlink = \"s{link}\"\n", address.escape_ascii());
    }
    text
}

/// Runs `matip serve` on the server's cores.
pub struct LocalSwitch {
    /// The `matip` binary.
    pub program: PathBuf,
    pub settings: SwitchSettings,
}

impl LocalSwitch {
    pub fn configuration(&self, site: &TrialSite, config: &RunConfig, links: &str) -> Result<String> {
        let interface = site.server_side().map(|side| side.interface.as_str());
        let mut configuration =
            self.settings.preamble(&config.workload, site, interface, Some(&config.server_cores)) + links;
        // If it were not pinned, the journal's thread would interrupt a worker as often as the generator.
        let others = super::allowed_cores()?.into_iter().filter(|core| !config.server_cores.contains(core));
        let core = others.min_by_key(|core| config.generator_cores.contains(core));
        if let Some(core) = core.filter(|_| self.settings.sync) {
            let _ = write!(configuration, "\n[journal]\ncore = {core}\n");
        }
        Ok(configuration)
    }

    pub fn start(&self, site: &TrialSite, config: &RunConfig, links: &str) -> Result<SwitchProcess> {
        let configuration = self.configuration(site, config, links)?;
        SwitchProcess::start(&self.program, &configuration, site.folder()?, site.server_side())
    }

    /// Runs a trial against a switch that has been started already.
    pub fn load(&self, switch: &mut SwitchProcess, site: &TrialSite, config: &RunConfig) -> Result<Trial> {
        let (address, window) = (switch.address(), self.settings.batap.then_some(config.workload.window));
        let local = Some((switch, site.driver()));
        load::drive(site, config, &mut RunningSwitch { address, window, local })
    }
}

impl Subject for LocalSwitch {
    fn name(&self) -> String {
        self.settings.name()
    }

    fn trial(&self, site: &TrialSite, config: &RunConfig) -> Result<Trial> {
        let mut switch = self.start(site, config, &self.settings.links(&config.workload, site))?;
        self.load(&mut switch, site, config)
    }
}

/// Whatever switch listens at the site's server address.
pub struct RemoteSwitch {
    pub batap: bool,
}

impl Subject for RemoteSwitch {
    fn name(&self) -> String {
        "target".to_owned()
    }

    fn trial(&self, site: &TrialSite, config: &RunConfig) -> Result<Trial> {
        let window = self.batap.then_some(config.workload.window);
        load::drive(site, config, &mut RunningSwitch { address: site.server, window, local: None })
    }
}

struct RunningSwitch<'a> {
    address: SocketAddr,
    /// The BATAP window. None without BATAP.
    window: Option<u32>,
    /// The process and its interface's driver, if the switch runs on this host.
    local: Option<(&'a mut SwitchProcess, Option<String>)>,
}

impl Server for RunningSwitch<'_> {
    fn address(&self) -> SocketAddr {
        self.address
    }

    fn protocol(&self, session: u32) -> Box<dyn Protocol> {
        Box::new(Matip::new(session, self.window))
    }

    fn pid(&self) -> Option<u32> {
        self.local.as_ref().map(|(switch, _)| switch.pid())
    }

    fn accepted(&mut self) -> Result<Option<u64>> {
        self.local.as_mut().map(|(switch, _)| Ok(switch.report()?.counters["accepted"])).transpose()
    }

    fn describe(&mut self) -> Result<Option<TrialHost>> {
        let Some((switch, driver)) = &mut self.local else { return Ok(None) };
        Ok(Some(match switch.report()?.interfaces.pop() {
            Some(interface) => TrialHost {
                ring_drops: figures::ring_drops(&interface.counters),
                ..TrialHost::xdp(&interface.driver, interface.mode)
            },
            None => TrialHost::kernel(driver.clone()),
        }))
    }
}
