//! Closing connections in good order: after `fi_close`, `fi_shutdown`, `fi_av_remove` and at exit.

use std::time::Duration;

use super::core::Core;
use super::listen::ListenerId;
use super::timer::ConnTimer;
use crate::error::Errno;
use crate::net::{Time, Transit};
use crate::proto::{Fault, LinkId, Parting};

impl Core {
    /// Starts to close a connection in good order, for at most the linger time.
    pub(super) fn end(&mut self, id: LinkId) {
        self.detach(id, None);
        if self.conns.get_mut(id).is_some_and(|conn| !conn.is_ending()) {
            let deadline = self.net.now() + self.shared.settings.linger;
            self.schedule(id, ConnTimer::Linger, Some(deadline));
        }
        self.flush(id);
    }

    /// Parts a connection from its endpoint. It lingers if it still has something to deliver.
    pub(super) fn orphan(&mut self, id: LinkId, parting: Parting) {
        self.detach(id, None);
        if parting == Parting::Close {
            self.flush(id);
        }
        let Some(conn) = self.conns.get_mut(id) else {
            return;
        };
        if let Some(Some(rdm)) = conn.endpoint.take().map(|key| self.endpoints[key].rdm()) {
            rdm.conns.remove(&id);
        }
        let dropped = conn.link.orphan(parting, &mut self.shared);
        if dropped > 0 {
            tracing::warn!(
                "dropping {dropped} injects to {}, which were behind a transfer that had not completed",
                conn.link.peer()
            );
        }
        if conn.is_open() || conn.link.owes() {
            // It may have been stalled.
            self.shared.woken.push(id);
            self.end(id);
        } else {
            self.close_conn(id, Errno::CANCELED.into());
        }
    }

    /// Ends our direction once all is sent, and closes an orphan once the peer's host has it.
    pub(super) fn wind_down(&mut self, id: LinkId) {
        let Some(conn) = self.conns.get_mut(id).filter(|conn| conn.is_open()) else {
            return;
        };
        let Some(stream) = &mut conn.stream else {
            return;
        };
        let orphan = conn.endpoint.is_none();
        let is_done = match orphan {
            true => !conn.link.has_output() && !conn.link.owes(),
            false => conn.link.is_settled(),
        };
        if is_done && !std::mem::replace(&mut conn.finished, true) {
            conn.link.stop_sending(Errno::CANCELED, &mut self.shared);
            stream.finish();
        }
        // An endpoint that is open reads on until the peer closes too.
        if conn.finished && orphan && stream.transit() == Transit::Delivered {
            // On a reset, a C peer drops the messages that it has not yet received.
            match conn.link.fears_reset() {
                true => stream.ignore_input(),
                false => stream.discard_input(),
            }
            self.close_conn(id, Fault::Closed);
        }
    }

    /// The linger time is over. The kernel gets what it will take, and goes on alone.
    pub(super) fn stop_lingering(&mut self, id: LinkId) {
        if let Some(conn) = self
            .conns
            .get_mut(id)
            .filter(|conn| conn.endpoint.is_none())
        {
            conn.link.orphan(Parting::Expiry, &mut self.shared);
            self.flush(id);
        }
        if let Some(conn) = self.conns.get_mut(id) {
            if conn.link.has_output() || conn.link.owes() {
                tracing::warn!(
                    "closing before {} has taken all that was sent; FI_TCP_LINGER sets how long to wait",
                    conn.link.peer()
                );
            }
            if let Some(stream) = &mut conn.stream {
                stream.ignore_input();
            }
        }
        self.close_conn(id, Errno::CANCELED.into());
    }

    /// The process has just `waited` for other engines, since `start`. That counts towards the
    /// linger time of the connections whose data was already on its way then.
    pub fn count_wait(&mut self, start: Time, waited: Duration) {
        for id in self.conns.select(|conn| conn.burst.last_post() < start) {
            let deadline = self
                .conns
                .get_mut(id)
                .and_then(|conn| conn.deadline(ConnTimer::Linger));
            let earlier = deadline.map(|deadline| deadline.saturating_sub(waited));
            self.schedule(id, ConnTimer::Linger, earlier);
        }
    }

    /// For a process that exits. Tells whether connections should get to linger, and then has parted
    /// them all from the application's memory, which it never touches.
    pub fn prepare_to_exit(&mut self) -> bool {
        if !self.conns.iter().any(|(_, conn)| conn.is_delivering()) {
            return false;
        }
        // Other threads may still be reading queues, and must not take this for a failure.
        for port in self.shared.ports.values_mut() {
            port.tx.fill(Default::default());
            port.rx
                .iter_mut()
                .for_each(|rx| rx.binding = Default::default());
        }
        while let Some(key) = self.listeners.next_key(0) {
            self.close_listener(ListenerId(key));
        }
        for id in self.conns.select(|_| true) {
            self.orphan(id, Parting::Exit);
        }
        true
    }
}
