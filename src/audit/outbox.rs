//! Handing bytes to a thread that may be slow, without ever waiting for it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;

/// The most bytes waiting in one outbox.
const MAX_WAITING: usize = 64 << 20;
/// How long closing waits for a reader that has stalled.
const PATIENCE: Duration = Duration::from_secs(5);

enum Letter {
    Bytes(Vec<u8>),
    Receipt(mpsc::Sender<()>),
}

type Deliver = Box<dyn FnMut(&[u8]) -> std::io::Result<()> + Send>;

pub struct Outbox {
    name: &'static str,
    sender: mpsc::Sender<Letter>,
    /// Until the first letter, when the thread starts.
    unstarted: Mutex<Option<(mpsc::Receiver<Letter>, Deliver)>>,
    waiting: Arc<AtomicUsize>,
    lost: Arc<AtomicUsize>,
}

impl Outbox {
    pub fn new(name: &'static str, deliver: impl FnMut(&[u8]) -> std::io::Result<()> + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel();
        let unstarted = Mutex::new(Some((receiver, Box::new(deliver) as Deliver)));
        Self { name, sender, unstarted, waiting: Arc::default(), lost: Arc::default() }
    }

    pub fn send(&self, bytes: Vec<u8>) {
        if let Some((receiver, deliver)) = self.unstarted.lock().take() {
            self.start(receiver, deliver);
        }
        if self.waiting.load(Ordering::Relaxed) + bytes.len() > MAX_WAITING {
            return lose(self.name, &self.lost, &"its writer has fallen behind");
        }
        self.waiting.fetch_add(bytes.len(), Ordering::Relaxed);
        if self.sender.send(Letter::Bytes(bytes)).is_err() {
            lose(self.name, &self.lost, &"its thread is not running");
        }
    }

    /// Waits until what was sent has been delivered.
    pub fn drain(&self) {
        let (receipt, delivered) = mpsc::channel();
        if self.unstarted.lock().is_none() && self.sender.send(Letter::Receipt(receipt)).is_ok() {
            let _ = delivered.recv_timeout(PATIENCE);
        }
    }

    fn start(&self, receiver: mpsc::Receiver<Letter>, mut deliver: Deliver) {
        let (name, waiting, lost) = (self.name, self.waiting.clone(), self.lost.clone());
        let _ = std::thread::Builder::new().name(name.into()).spawn(move || {
            for letter in receiver {
                match letter {
                    Letter::Receipt(receipt) => _ = receipt.send(()),
                    Letter::Bytes(bytes) => {
                        if let Err(error) = deliver(&bytes) {
                            lose(name, &lost, &error);
                        }
                        waiting.fetch_sub(bytes.len(), Ordering::Relaxed);
                    }
                }
            }
        });
    }
}

fn lose(name: &str, lost: &AtomicUsize, cause: &dyn std::fmt::Display) {
    let lost = lost.fetch_add(1, Ordering::Relaxed) + 1;
    if lost.is_power_of_two() {
        tracing::warn!("{name} is incomplete ({lost} writes lost so far): {cause}; the journal is not affected");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_does_not_fit_behind_a_stalled_reader_is_lost() {
        let ((resume, stalled), (deliver, delivered)) = (mpsc::channel::<()>(), mpsc::channel());
        let outbox = Outbox::new("test", move |bytes| {
            let _ = stalled.recv();
            deliver.send(bytes.len()).map_err(std::io::Error::other)
        });
        [MAX_WAITING - 2, 2, 1].into_iter().for_each(|size| outbox.send(vec![0; size]));
        drop(resume);
        outbox.drain();
        outbox.send(vec![0; 3]);
        assert_eq!(outbox.lost.load(Ordering::Relaxed), 1);
        assert_eq!(delivered.iter().take(3).collect::<Vec<_>>(), [MAX_WAITING - 2, 2, 3]);
    }
}
