//! A running switch's report on its workers, listeners and interfaces. Its field names are part of the API.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use matip_net::xdp::attachment::AppliedSettings;
use matip_net::xdp::program::Verdicts;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub type Counts = BTreeMap<String, u64>;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SwitchReport {
    /// The counters, summed over the workers.
    pub counters: Counts,
    /// The UDP backends' counters. They are left out if there is no UDP listener.
    #[serde(default, skip_serializing_if = "Counts::is_empty")]
    pub udp: Counts,
    pub workers: Vec<Worker>,
    #[serde(default)]
    pub listeners: Vec<Listener>,
    #[serde(default)]
    pub interfaces: Vec<Interface>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Worker {
    pub core: usize,
    pub counters: Counts,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Listener {
    pub name: String,
    #[schema(value_type = String)]
    pub address: SocketAddr,
    pub transport: String,
    pub backend: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Interface {
    pub name: String,
    pub driver: String,
    pub mode: String,
    #[schema(value_type = Object)]
    pub controls: AppliedSettings,
    pub queues: Vec<Queue>,
    #[schema(value_type = BTreeMap<String, u64>)]
    pub verdicts: Verdicts,
    pub counters: Counts,
}

/// A receive queue, and the core of the worker that serves it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = ReceiveQueue)]
pub struct Queue {
    /// The NIC, which may be underneath the interface.
    #[serde(default)]
    pub device: String,
    pub queue: u32,
    pub core: usize,
}
