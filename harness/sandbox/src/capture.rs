//! Keeps both ends of an output of any length in bounded memory.

use std::collections::VecDeque;

#[derive(Debug, Default, PartialEq)]
pub struct Captured {
    pub head: Vec<u8>,
    /// Bytes dropped between the head and the tail.
    pub omitted: u64,
    pub tail: Vec<u8>,
}

impl Captured {
    /// The bytes, if none was dropped.
    pub fn whole(&self) -> Option<Vec<u8>> {
        (self.omitted == 0).then(|| [self.head.as_slice(), &self.tail].concat())
    }

    /// Both ends, with nothing to mark the gap.
    pub fn text(&self) -> String {
        String::from_utf8_lossy_owned([self.head.as_slice(), &self.tail].concat())
    }
}

pub struct Capture {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    omitted: u64,
    half: usize,
}

impl Capture {
    pub fn new(limit: usize) -> Self {
        Self { head: Vec::new(), tail: VecDeque::new(), omitted: 0, half: limit / 2 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(self.half);
        self.tail.drain(..excess);
        self.omitted += excess as u64;
    }

    pub fn finish(self) -> Captured {
        Captured { head: self.head, omitted: self.omitted, tail: self.tail.into() }
    }
}
