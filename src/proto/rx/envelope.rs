//! The two sides of a match: a receive, and the envelope of a message.

use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::mem::Sink;
use crate::proto::events::{ContextId, Events};
use crate::proto::matching::{Label, Pattern};
use crate::queue::{Completion, Failure, Report, Style};
use crate::sys::{FI_MSG, FI_MULTI_RECV, FI_RECV, FI_REMOTE_CQ_DATA, FI_TAGGED};

/// What the application posts. It is large, so it is passed by reference.
pub struct Receive {
    pub sink: Sink,
    pub tagged: bool,
    pub pattern: Pattern,
    pub report: Report,
}

impl Receive {
    /// False for the one by which a collective group would hear of a failure.
    pub fn is_awaited(&self) -> bool {
        !matches!(&self.report.style, Style::Part(part) if !part.has_workspace())
    }

    /// Moves the buffer out.
    #[inline(always)]
    pub fn take(&mut self) -> Self {
        Self {
            sink: std::mem::take(&mut self.sink),
            report: self.report.clone(),
            ..*self
        }
    }
}

/// The flags of a receive's completion.
pub fn recv_flags(tagged: bool) -> u64 {
    FI_RECV | if tagged { FI_TAGGED } else { FI_MSG }
}

/// All of a message but its payload.
#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    pub source: Option<Addr>,
    pub tag: Option<u64>,
    pub data: Option<u64>,
    pub len: usize,
    pub to: ContextId,
}

impl Envelope {
    pub fn label(&self) -> Label {
        Label {
            source: self.source,
            tag: self.tag.unwrap_or(0),
        }
    }

    fn completion(&self, context: usize) -> Completion {
        let flags = recv_flags(self.tag.is_some()) | self.data.map_or(0, |_| FI_REMOTE_CQ_DATA);
        Completion {
            len: self.len,
            data: self.data.unwrap_or(0),
            tag: self.tag.unwrap_or(0),
            ..Completion::new(context, flags)
        }
    }

    /// Reports the message to a peek or a discard, which does not receive it.
    pub fn describe(&self, context: usize, events: &mut impl Events) {
        let mut completion = self.completion(context);
        let failure = events.name_source(self.to.endpoint, self.source, &mut completion);
        events.push_entry(self.to, completion, failure);
    }

    /// Reports the message as received at `buf`, which had `room`. It may be the one that `releases`
    /// a multi-receive buffer.
    #[inline(always)]
    pub fn complete(
        &self,
        report: &Report,
        (buf, room): (usize, usize),
        releases: bool,
        result: Result<()>,
        events: &mut impl Events,
    ) {
        let mut completion = self.completion(report.context);
        completion.buf = buf;
        completion.len = result.map_or(0, |()| self.len.min(room));
        completion.flags |= if releases { FI_MULTI_RECV } else { 0 };
        let failure = match result {
            Err(error) => Some(error.into()),
            Ok(()) if self.len > room => Some(Failure {
                olen: self.len - room,
                ..Errno::TRUNC.into()
            }),
            Ok(()) => None,
        };
        events.complete_receive(self.to, self.source, report, completion, failure);
    }
}
