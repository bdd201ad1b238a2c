//! A cluster of three as a subject. Its leader is `xdp-sync`; the followers share the same cores and the same disk.

use anyhow::Result;
use matip_lab::bench::figures::Trial;
use matip_lab::bench::site::TrialSite;
use matip_lab::bench::switch::LocalSwitch;
use matip_lab::bench::{RunConfig, Subject};

use crate::cluster::Nodes;

pub struct Replicated(pub LocalSwitch);

impl Subject for Replicated {
    fn name(&self) -> String {
        "xdp-cluster".to_owned()
    }

    fn trial(&self, site: &TrialSite, config: &RunConfig) -> Result<Trial> {
        let (nodes, links) =
            (Nodes::new(site.folder()?, site.server_side())?, self.0.settings.links(&config.workload, site));
        let mut leader = nodes.start(0, &self.0.configuration(site, config, &links)?)?;
        // A node replicates on the cores that its workers do not use. The leader does so on the generator's cores, so
        // the followers are configured to use the leader's.
        let follower =
            format!("cores = {:?}\n[[listen]]\naddress = '127.0.0.1:0'\n{links}", config.generator_cores);
        let _followers = [nodes.start(1, &follower)?, nodes.start(2, &follower)?];
        nodes.form()?;
        self.0.load(&mut leader, site, config)
    }
}
