//! Opens the UDP listeners, and gives each worker a backend for those on kernel sockets and one for each interface.

use std::net::SocketAddr;

use anyhow::Result;
use matip_config::Config;
use matip_net::Backend;
use matip_net::udp::{DatagramSocket, UdpBackend};
use matip_net::xdp::udp_queue::UdpQueue;

use super::network::explain_listen;

/// The UDP backends for some listeners.
pub struct Datagrams {
    /// The index of each listener, and where it really listens.
    pub listeners: Vec<(usize, SocketAddr)>,
    /// By worker: the index of its backend, if it has one.
    pub backends: Vec<Option<usize>>,
}

impl Datagrams {
    /// `crew` has the workers that serve these listeners, each with its lane if there are rings.
    pub fn open(
        config: &Config,
        mut listeners: Vec<(usize, SocketAddr)>,
        crew: Vec<(usize, Option<UdpQueue>)>,
        backends: &mut [Vec<Box<dyn Backend>>],
    ) -> Result<Datagrams> {
        let mut sockets: Vec<Vec<DatagramSocket>> = crew.iter().map(|_| Vec::new()).collect();
        for (_, address) in &mut listeners {
            let bound = DatagramSocket::listen(*address, config.floats(address.ip()), crew.len())
                .map_err(|error| explain_listen(*address, &error))?;
            *address = bound[0].address;
            sockets.iter_mut().zip(bound).for_each(|(own, socket)| own.push(socket));
        }
        let mut indexes = vec![None; backends.len()];
        for ((worker, lane), sockets) in crew.into_iter().zip(sockets).filter(|_| !listeners.is_empty()) {
            indexes[worker] = Some(backends[worker].len());
            backends[worker].push(Box::new(UdpBackend::new(sockets, lane)?));
        }
        Ok(Datagrams { listeners, backends: indexes })
    }
}
