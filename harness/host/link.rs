//! The runner's end of the conversation with one agent.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use super::stream::{ByteStream, Carrier};
use crate::agent::protocol::{Frames, Hello, Id, Message, ProcessEvent, Reply, Request, Stream, write_frame};
use crate::sys::{self, lock};

/// The stream to an agent broke. It is known from the stream alone, never from a test's output.
#[derive(Debug, Clone, thiserror::Error)]
#[error("lost the connection to {host}: {cause}")]
pub struct Lost {
    pub host: String,
    pub cause: String,
}

/// Follows one process. It is called on the link's own thread, so it must not wait for the link.
pub trait Observer: Send {
    fn output(&mut self, stream: Stream, bytes: &[u8]);
    fn event(&mut self, event: Result<ProcessEvent, Lost>);
}

enum Route {
    Process(Arc<Mutex<dyn Observer>>),
    Reply(Sender<Reply>),
}

pub struct Link {
    pub hello: Hello,
    /// The transport's name.
    pub via: &'static str,
    host: String,
    writer: Mutex<Option<File>>,
    routes: Mutex<HashMap<Id, Route>>,
    lost: OnceLock<Lost>,
    next_id: AtomicU64,
    carrier: Mutex<Carrier>,
    /// Dropping it ends the heartbeat.
    heartbeat: Mutex<Option<Sender<()>>>,
}

struct Incoming {
    reader: File,
    frames: Frames,
    buffer: Vec<u8>,
    silence_limit: Duration,
}

impl Incoming {
    fn next(&mut self) -> io::Result<Message> {
        loop {
            if let Some(message) = self.frames.pop()? {
                return Ok(message);
            }
            if !sys::readable_within(&self.reader, self.silence_limit)? {
                return Err(io::Error::other(format!("silent for {:?}", self.silence_limit)));
            }
            match self.reader.read(&mut self.buffer)? {
                0 => return Err(io::Error::other("the stream closed")),
                length => self.frames.push(&self.buffer[..length]),
            }
        }
    }
}

impl Link {
    /// Waits for the agent's greeting. Either side gives up on the other after `silence_limit`.
    pub fn open(
        host: &str,
        via: &'static str,
        stream: ByteStream,
        silence_limit: Duration,
    ) -> Result<Arc<Self>, String> {
        let ByteStream { reader, writer, carrier } = stream;
        let mut incoming = Incoming { reader, frames: Frames::default(), buffer: vec![0; 128 << 10], silence_limit };
        let Ok(Message::Hello(hello)) = incoming.next() else {
            drop(writer);
            return Err(carrier.explain("the agent did not start"));
        };
        let (keep_beating, beats) = mpsc::channel();
        let link = Arc::new(Self {
            hello,
            via,
            host: host.to_owned(),
            writer: Mutex::new(Some(writer)),
            routes: Mutex::default(),
            lost: OnceLock::new(),
            next_id: AtomicU64::new(0),
            carrier: Mutex::new(carrier),
            heartbeat: Mutex::new(Some(keep_beating)),
        });
        let (receiver, beater) = (link.clone(), link.clone());
        std::thread::spawn(move || receiver.receive(incoming));
        std::thread::spawn(move || {
            beater.send(&Request::Ping(silence_limit));
            while beats.recv_timeout((silence_limit / 8).min(Duration::from_secs(1))) == Err(RecvTimeoutError::Timeout)
            {
                beater.send(&Request::Ping(silence_limit));
            }
        });
        Ok(link)
    }

    fn receive(&self, mut incoming: Incoming) {
        let fault = loop {
            match incoming.next() {
                Ok(message) => self.deliver(message),
                Err(fault) => break fault,
            }
        };
        let lost =
            self.lost.get_or_init(|| Lost { host: self.host.clone(), cause: lock(&self.carrier).explain(fault) });
        let routes = std::mem::take(&mut *lock(&self.routes));
        for route in routes.into_values() {
            if let Route::Process(observer) = route {
                lock(&observer).event(Err(lost.clone()));
            }
        }
        drop(incoming);
        self.close();
    }

    fn deliver(&self, message: Message) {
        let observer = |id: Id, is_last: bool| {
            let mut routes = lock(&self.routes);
            let Some(Route::Process(observer)) = routes.get(&id) else { return None };
            let observer = observer.clone();
            if is_last {
                routes.remove(&id);
            }
            Some(observer)
        };
        match message {
            Message::Hello(_) | Message::Pong => {}
            Message::Output(id, stream, bytes) => {
                if let Some(observer) = observer(id, false) {
                    lock(&observer).output(stream, &bytes);
                }
            }
            Message::Process(id, event) => {
                if let Some(observer) = observer(id, event == ProcessEvent::Gone) {
                    lock(&observer).event(Ok(event));
                }
            }
            Message::Reply(id, reply) => {
                if let Some(Route::Reply(sender)) = lock(&self.routes).remove(&id) {
                    let _ = sender.send(reply);
                }
            }
        }
    }

    pub fn is_lost(&self) -> bool {
        self.lost.get().is_some()
    }

    /// A failed write closes the stream, and the receiving side then reports the loss.
    pub fn send(&self, request: &Request) {
        lock(&self.writer).take_if(|writer| write_frame(writer, request).is_err());
    }

    fn send_routed(&self, route: Route, request: impl FnOnce(Id) -> Request) -> Result<Id, Lost> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        {
            // Checked under the lock, so that the receiver cannot miss this route when it gives up.
            let mut routes = lock(&self.routes);
            if let Some(lost) = self.lost.get() {
                return Err(lost.clone());
            }
            routes.insert(id, route);
        }
        self.send(&request(id));
        Ok(id)
    }

    /// Sends a request that has a reply, and waits for it.
    pub fn ask(&self, request: impl FnOnce(Id) -> Request) -> Result<(Id, Reply), Lost> {
        let (sender, reply) = mpsc::channel();
        let id = self.send_routed(Route::Reply(sender), request)?;
        reply.recv().map(|reply| (id, reply)).map_err(|_| self.lost.wait().clone())
    }

    /// Sends a request that starts a process.
    pub fn start(
        self: &Arc<Self>,
        request: impl FnOnce(Id) -> Request,
        observer: Arc<Mutex<dyn Observer>>,
    ) -> Result<Process, Lost> {
        Ok(Process { id: self.send_routed(Route::Process(observer), request)?, link: self.clone() })
    }

    /// Tells the agent to end.
    pub fn hang_up(&self) {
        self.lost.get_or_init(|| Lost { host: self.host.clone(), cause: "the run is over".to_owned() });
        lock(&self.heartbeat).take();
        lock(&self.writer).take();
    }

    /// Hangs up, and waits for the transport to end.
    pub fn close(&self) {
        self.hang_up();
        *lock(&self.carrier) = Carrier::default();
    }
}

/// A process on a host. Dropping this kills whatever is left of it.
pub struct Process {
    link: Arc<Link>,
    id: Id,
}

impl Process {
    pub fn admit(&self) {
        self.link.send(&Request::Admit(self.id));
    }

    pub fn signal(&self, signal: i32) {
        self.link.send(&Request::Signal(self.id, signal));
    }

    pub fn stop(&self, grace: Duration) {
        if lock(&self.link.routes).contains_key(&self.id) {
            self.link.send(&Request::Stop(self.id, grace));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop(Duration::ZERO);
    }
}

/// Leases on a host. Dropping this gives them back.
pub struct Lease {
    pub link: Arc<Link>,
    pub id: Id,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.link.send(&Request::Release(self.id));
    }
}
