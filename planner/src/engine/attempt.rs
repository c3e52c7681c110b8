//! The requests of one operation, which go one after another.

use serde_json::Value;

use super::frontier::Operation;
use crate::k8s::request::{ApiError, Request};

/// Send each [`request`](Self::request), and give the reply to [`answer`](Self::answer), until there is none left.
pub struct Attempt {
    pub(super) operation: Operation,
    pub(super) failure: Option<ApiError>,
    request: Option<Request>,
    /// How many of the operation's requests have worked.
    done: usize,
    /// Until it has been tried for the present request.
    fallback: Option<Request>,
}

impl Attempt {
    pub(super) fn new(operation: Operation) -> Self {
        let (request, fallback) = (operation.requests.first().cloned(), operation.fallback.clone());
        Self { operation, failure: None, request, done: 0, fallback }
    }

    /// What it is an attempt at.
    pub fn operation(&self) -> &Operation {
        &self.operation
    }

    /// `None` once all have worked, or one has failed.
    pub fn request(&self) -> Option<&Request> {
        self.request.as_ref()
    }

    /// Takes the reply to the present request.
    pub fn answer(&mut self, reply: Result<Value, ApiError>) {
        self.request = match reply {
            Ok(reply) => {
                self.done += 1;
                self.operation.requests.get(self.done).map(|next| next.clone().following(&reply))
            }
            Err(error) if error.is_budget_refusal() && self.fallback.is_some() => self.fallback.take(),
            Err(error) => {
                self.failure = Some(error);
                None
            }
        };
    }
}
