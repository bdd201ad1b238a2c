//! Maps a workload's fan-out to NATS subjects. Each set of receivers has a subject, such as `m.3_17`, to which they all
//! subscribe. So a message is published and stored once, and the server finds its receivers without any wildcard.

use std::collections::BTreeSet;

use matip_lab::bench::hub::mix::{self, Mix};
use matip_lab::bench::workload::Workload;

#[derive(Clone, Default)]
pub struct SessionSubjects {
    pub subscribed: BTreeSet<String>,
    /// The subject and the size of each message that the session sends. The list then repeats.
    pub published: Vec<(String, usize)>,
}

/// The subjects of each session. The generator has one thread.
pub fn assign(workload: &Workload) -> Vec<SessionSubjects> {
    let mut sessions = vec![SessionSubjects::default(); workload.sessions as usize];
    let mut add = |sender: u32, receivers: Vec<u32>, size: usize| {
        let subject = format!("m.{}", Vec::from_iter(receivers.iter().map(u32::to_string)).join("_"));
        receivers
            .iter()
            .for_each(|&receiver| _ = sessions[receiver as usize].subscribed.insert(subject.clone()));
        sessions[sender as usize].published.push((subject, size));
    };
    let mix = workload.hub.then(|| Mix::new(0..mix::LINKS, 0));
    for sender in 0..workload.sessions {
        let Some(mix) = &mix else {
            add(
                sender,
                (1..=workload.fan_out).map(|position| sender ^ position).collect(),
                workload.message_bytes,
            );
            continue;
        };
        for message in (0..mix::PERIOD).map(|sequence| mix.message(sender, sequence)) {
            add(
                sender,
                message.deliveries().iter().map(|it| it.link.into()).collect(),
                message.sent().size(),
            );
        }
    }
    sessions
}
