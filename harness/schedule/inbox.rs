//! The one stream that orders all that happens in a run.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};

use super::attempts::Progress;
use crate::event::{Event, Notify};
use crate::host::error::HostError;
use crate::host::link::Link;
use crate::model::Memory;

/// With a bound, a slow terminal slows the tests' live output instead of filling memory.
const CAPACITY: usize = 1024;

pub enum Message {
    Event(Event),
    /// A worker is free again.
    Done {
        worker: usize,
        progress: Progress,
    },
    /// How connecting to a host has ended.
    Connected {
        host: usize,
        link: Result<Arc<Link>, HostError>,
    },
    /// The machine's own numbers for the devices that a host has of one kind.
    Devices {
        host: usize,
        kind: Memory,
        devices: Vec<usize>,
    },
}

pub struct Inbox {
    pub sender: SyncSender<Message>,
    pub receiver: Receiver<Message>,
}

impl Inbox {
    pub fn new() -> Self {
        let (sender, receiver) = mpsc::sync_channel(CAPACITY);
        Self { sender, receiver }
    }

    pub fn notifier(&self) -> Notify {
        let sender = self.sender.clone();
        Arc::new(move |event| {
            // Once the cases are over, nobody listens.
            let _ = sender.send(Message::Event(event));
        })
    }
}
