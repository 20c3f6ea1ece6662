//! Closes deleted files on another thread. The last close frees a file's blocks, and can wait for the disk.

use std::{
    sync::{
        Arc,
        mpsc::{self, Sender},
    },
    thread,
};

use crate::content::Content;

#[derive(Default)]
pub struct Closer {
    /// The thread starts with the first file.
    queue: Option<Sender<(Content, Arc<()>)>>,
    /// Each file that waits has a clone.
    ticket: Arc<()>,
}

impl Closer {
    /// How many files are still open.
    pub fn backlog(&self) -> usize {
        Arc::strong_count(&self.ticket) - 1
    }

    pub fn close(&mut self, content: Content) {
        let queue = self.queue.get_or_insert_with(|| {
            let (queue, files) = mpsc::channel();
            let _ = thread::Builder::new().name("closer".into()).spawn(move || files.into_iter().for_each(drop));
            queue
        });
        // If there is no thread, the file is closed here.
        let _ = queue.send((content, self.ticket.clone()));
    }
}
