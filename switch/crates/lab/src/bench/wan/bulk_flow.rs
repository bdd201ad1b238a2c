//! A TCP flow between two kernel sockets that sends as fast as CUBIC allows, to compete with the session under test.

use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::cubic;
use crate::bed::Side;

/// Dropping it ends the flow.
pub struct BulkFlow {
    ends: [TcpStream; 2],
    threads: Vec<JoinHandle<()>>,
    received_bytes: Arc<AtomicU64>,
}

impl BulkFlow {
    pub fn start(source: &Side, sink: &Side, timeout: Duration) -> Result<Self> {
        let listener = sink.run(|| TcpListener::bind((sink.ipv4[0], 0)))?;
        let mut sender = cubic::connect(source, listener.local_addr()?, timeout)?;
        let (mut receiver, _) = listener.accept()?;
        let ends = [sender.try_clone()?, receiver.try_clone()?];
        let received_bytes = Arc::<AtomicU64>::default();
        let count = Arc::clone(&received_bytes);
        // Each thread ends when its socket is shut down.
        let send = move || drop(io::copy(&mut io::repeat(0), &mut sender));
        let receive = move || {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(length @ 1..) = receiver.read(&mut buffer) {
                count.fetch_add(length as u64, Relaxed);
            }
        };
        Ok(Self { ends, threads: vec![thread::spawn(send), thread::spawn(receive)], received_bytes })
    }

    pub fn received_bytes(&self) -> u64 {
        self.received_bytes.load(Relaxed)
    }

    /// Fails if the flow has not lasted until now.
    pub fn stop(self) -> Result<()> {
        ensure!(!self.threads.iter().any(JoinHandle::is_finished), "the bulk flow has broken");
        Ok(())
    }
}

impl Drop for BulkFlow {
    fn drop(&mut self) {
        for end in &self.ends {
            // This fails only if the connection has ended already.
            let _ = end.shutdown(Shutdown::Both);
        }
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}
