//! Every metric, with its meaning and where its value comes from. docs/counters.md is made from this.

use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;

use matip_engine::Counter;
use matip_wire::Priority;

use super::{Metric, MetricGroup, Series, tallies};
use crate::admin::status::{JournalStatus, LinkState, LinkStatus};
use crate::cluster::status as cluster;
use crate::cluster::status::{MemberStatus, Role};
use crate::runtime::footprint::resident_bytes;

pub fn catalogue() -> Vec<MetricGroup> {
    let sections = [
        ("Of the switch", switch()),
        ("Of each link", links()),
        ("Of latency", latency()),
        ("Of the journal", journal()),
        ("Of a cluster", cluster()),
        ("Of UDP", tallies::udp()),
        ("Of an `xdp` interface", tallies::interfaces()),
        ("Of the process", process()),
    ];
    sections.into_iter().map(|(title, metrics)| MetricGroup { title, metrics }).collect()
}

fn gauge<T: Display>(name: &str, meaning: &'static str, read: impl Fn(&Series<'_>) -> T + 'static) -> Metric {
    Metric::new("gauge", name, &[], meaning, move |series| series.add(&[], read(series)))
}

fn switch() -> Vec<Metric> {
    let counter = |&counter: &Counter| {
        Metric::new("counter", counter.name(), &[], counter.meaning(), move |series| {
            series.add(&[], series.sample.report.counters[counter.name()]);
        })
    };
    let of_workers = |counter: Counter, meaning| {
        Metric::new("counter", &format!("worker_{}", counter.name()), &["core"], meaning, move |series| {
            for worker in &series.sample.report.workers {
                series.add(&[&worker.core.to_string()], worker.counters[counter.name()]);
            }
        })
    };
    let serving =
        "1 while partners can come through an interface that a listener or the floating address is on.";
    let others = [
        gauge("intercept_depth", "Shares in the intercept now.", |series| series.sample.status.intercepted),
        Metric::new("gauge", "interface_serving", &["interface"], serving, |series| {
            for it in &series.sample.status.network {
                series.add(&[&it.interface], u8::from(it.fault.is_none()));
            }
        }),
        of_workers(Counter::Accepted, "One worker's part of the messages accepted."),
        of_workers(Counter::Delivered, "One worker's part of the shares delivered."),
    ];
    Counter::ALL.iter().map(counter).chain(others).collect()
}

fn links() -> Vec<Metric> {
    let each = |kind, name: &str, meaning, read: fn(&LinkStatus) -> f64| {
        Metric::new(kind, &format!("link_{name}"), &["link"], meaning, move |series| {
            series.sample.status.links.iter().for_each(|link| series.add(&[&link.name], read(link)));
        })
    };
    let state = "1 for the state that it is in: `up`, `down`, `held`, `diverted`, `parked` or `standby`.";
    vec![
        Metric::new("gauge", "link_state", &["link", "state"], state, |series| {
            series
                .sample
                .status
                .links
                .iter()
                .for_each(|link| series.add(&[&link.name, link.state.name()], 1));
        }),
        Metric::new("gauge", "links", &["state"], "Links in each state.", |series| {
            for state in LinkState::ALL {
                let links = series.sample.status.links.iter().filter(|link| link.state == state);
                series.add(&[state.name()], links.count());
            }
        }),
        each("gauge", "sessions", "Its open sessions.", |link| link.sessions as f64),
        each("counter", "received", "Messages taken from it.", |link| link.received as f64),
        each("counter", "delivered", "Shares and copies delivered out of its queues.", |link| {
            link.delivered as f64
        }),
        Metric::new(
            "gauge",
            "link_depth",
            &["link", "priority"],
            "Shares that are queued for it.",
            |series| {
                for link in &series.sample.status.links {
                    for (priority, depth) in Priority::ALL.into_iter().zip(link.depth.each()) {
                        series.add(&[&link.name, priority.name()], depth);
                    }
                }
            },
        ),
        each("gauge", "in_flight", "Shares that its sessions have yet to see acknowledged.", |link| {
            link.in_flight as f64
        }),
        each("gauge", "oldest_seconds", "The age of its oldest queued message, or 0.", |link| {
            link.oldest_seconds.unwrap_or(0.0)
        }),
    ]
}

fn latency() -> Vec<Metric> {
    let commit = "From a message's arrival until it is accepted.";
    let delivery =
        "From a message's arrival until a share of it is delivered, any wait for its link included.";
    vec![
        Metric::new("histogram", "commit_latency_seconds", &[], commit, |series| {
            series.add_histogram(&series.sample.commit_times);
        }),
        Metric::new("histogram", "delivery_latency_seconds", &[], delivery, |series| {
            series.add_histogram(&series.sample.delivery_times);
        }),
    ]
}

fn journal() -> Vec<Metric> {
    let of = |name: &str, meaning, read: fn(&JournalStatus) -> u64| {
        gauge(&format!("journal_{name}"), meaning, move |series| read(&series.sample.status.journal))
    };
    vec![
        of("durable", "1 unless `durability` is `memory`.", |journal| {
            (journal.durability != "memory").into()
        }),
        of("full", "1 while senders are pushed back for lack of disk.", |journal| journal.full.into()),
        of("stalled", "1 while it is stuck, as on a disk that hangs.", |journal| journal.stalled.into()),
        of("bytes", "The size of its segments.", |journal| journal.bytes),
        of("segments", "Its segments.", |journal| journal.segments as u64),
        of("undelivered_bytes", "The part that is queued or intercepted.", |journal| {
            journal.undelivered_bytes
        }),
        of("free_bytes", "What is free on its file system.", |journal| journal.free_bytes),
        of("oldest_timestamp_seconds", "The archive has every message since this time.", |journal| {
            journal.oldest.map_or(0, |oldest| oldest.as_second().unsigned_abs())
        }),
        of("cut_short", "1 while the archive lacks the room to keep messages for `retain_for`.", |journal| {
            journal.cut_short.into()
        }),
    ]
}

fn cluster() -> Vec<Metric> {
    let of = |name: &str, meaning, read: fn(&cluster::ClusterStatus) -> u64| {
        Metric::new("gauge", &format!("cluster_{name}"), &[], meaning, move |series| {
            series.sample.status.cluster.iter().for_each(|status| series.add(&[], read(status)));
        })
    };
    let each = |name: &str, meaning, read: fn(&MemberStatus) -> u64| {
        Metric::new("gauge", &format!("cluster_member_{name}"), &["member"], meaning, move |series| {
            let members = series.sample.status.cluster.iter().flat_map(|status| &status.members);
            members.for_each(|member| series.add(&[&member.name], read(member)));
        })
    };
    vec![
        of("serving", "1 while this node leads, holds the lease and serves.", |status| status.serving.into()),
        of("has_leader", "1 while this node knows of one that serves.", |status| {
            status.leader.is_some().into()
        }),
        of("term", "Raft's term, which grows with each election.", |status| status.term),
        each("reachable", "1 if this node can reach it.", |member| member.reachable.into()),
        each("votes", "1 if it is a voter.", |member| {
            matches!(member.role, Role::Leader | Role::Follower).into()
        }),
        each("behind_entries", "The entries that its log lacks.", |member| {
            member.behind_entries.unwrap_or(0)
        }),
        each("differs", "1 if its links or routes are not this node's.", |member| {
            (member.same_configuration == Some(false)).into()
        }),
    ]
}

fn process() -> Vec<Metric> {
    let failed = "1 if the last action of this kind, such as `reload`, failed.";
    let unwritten = "Lines of the audit log that reached only the ordinary log.";
    vec![
        Metric::new("gauge", "build_info", &["version"], "Always 1.", |series| {
            series.add(&[&series.sample.status.version], 1);
        }),
        gauge("uptime_seconds", "The time since start-up.", |series| series.sample.status.uptime_seconds),
        gauge("resident_memory_bytes", "The memory that it takes.", |_| resident_bytes("self").unwrap_or(0)),
        Metric::new("gauge", "last_action_failed", &["action"], failed, |series| {
            for (action, failed) in series.admin.audit.last_failed() {
                series.add(&[&action], u8::from(failed));
            }
        }),
        Metric::new("counter", "audit_unwritten", &[], unwritten, |series| {
            series.add(&[], series.admin.audit.unwritten.load(Relaxed));
        }),
        Metric::new(
            "counter",
            "tokens_refused",
            &[],
            "API requests with a token that is not known.",
            |series| {
                series.add(&[], series.admin.tokens.refused.load(Relaxed));
            },
        ),
    ]
}
