//! The checks and hooks that a policy declares.

use futures::FutureExt;
use stsplan_planner::policy::{Call, Condition, Custom, Recipient};
use stsplan_planner::{Facts, HookCall, MemberFacts, Peer, Probe};

use super::adapter::{Adapter, Answer};
use super::members::{answered, ask_each, gathered, successors, unsupported};
use super::transport::link::Link;

pub(super) struct Declared;

impl Adapter for Declared {
    fn facts<'a>(&'a self, link: &'a Link<'_>, probe: &'a Probe) -> Answer<'a, Facts> {
        async { Survey::take(link, probe).await?.facts().await }.boxed()
    }

    fn run<'a>(&'a self, link: &'a Link<'_>, call: &'a HookCall) -> Answer<'a, ()> {
        async {
            let Some(hook) = custom(&call.member).and_then(|custom| custom.hook(call.hook)) else {
                return unsupported(call);
            };
            Survey::take(link, &call.probe).await?.send(hook, "POST", &call.member).await?
        }
        .boxed()
    }
}

fn custom(peer: &Peer) -> Option<&Custom> {
    peer.policy.custom.as_ref()
}

/// A no gives the reply. The outer error is a call that got none, or whose condition could not be worked out.
type Verdict = Result<Result<(), String>, String>;

struct Survey<'a> {
    link: &'a Link<'a>,
    probe: &'a Probe,
    /// Who is ready and who leads, in the order of the probe's members. Other calls are addressed by these.
    members: Vec<MemberFacts>,
}

impl<'a> Survey<'a> {
    async fn take(link: &'a Link<'a>, probe: &'a Probe) -> Result<Self, String> {
        let stopped = |peer: &Peer| answered(peer.pod.is_none().then(|| "it is not running".into()));
        let mut survey = Self { link, probe, members: probe.members.iter().map(stopped).collect() };
        let readiness = survey.check_each(|custom| &custom.ready).await;
        for (facts, verdict) in survey.members.iter_mut().zip(readiness) {
            match verdict {
                Some(Ok(Err(reply))) if facts.trouble.is_none() => *facts = MemberFacts::not_ready(reply),
                Some(Err(why)) if facts.trouble.is_none() => *facts = MemberFacts::unknown(why),
                _ => {}
            }
        }
        let leadership = survey.check_each(|custom| &custom.leader).await;
        for (facts, verdict) in survey.members.iter_mut().zip(leadership) {
            facts.is_leader = answer(verdict, facts)? == Some(true);
        }
        Ok(survey)
    }

    async fn facts(self) -> Result<Facts, String> {
        let (handed_over, joined, drained, healthy) = tokio::join!(
            self.check_each(|custom| &custom.handed_over),
            self.check_each(|custom| &custom.joined),
            self.check_each(|custom| &custom.drained),
            self.check_each(|custom| &custom.healthy),
        );
        let (mut members, mut trouble) = (self.members, None);
        let verdicts = handed_over.into_iter().zip(joined).zip(drained).zip(healthy);
        for (facts, (((handed_over, joined), drained), healthy)) in members.iter_mut().zip(verdicts) {
            facts.is_handed_over = answer(handed_over, facts)? == Some(true);
            facts.is_unjoined = answer(joined, facts)? == Some(false);
            facts.is_drained = answer(drained, facts)? == Some(true);
            if facts.trouble.is_none() && !facts.is_drained && !facts.is_unjoined {
                trouble = trouble.or(healthy.transpose()?.and_then(Result::err));
            }
        }
        Ok(gathered(self.probe, trouble, members))
    }

    /// `None` where a member's policy lacks the check.
    async fn check_each(&self, check: fn(&Custom) -> &Option<Call>) -> Vec<Option<Verdict>> {
        let ask = |peer| async move { Some(self.send(check(custom(peer)?).as_ref()?, "GET", peer).await) };
        ask_each(&self.probe.members, ask).await
    }

    fn find(&self, peers: Vec<&'a Peer>, holds: fn(&MemberFacts) -> bool) -> Option<&'a Peer> {
        let said = || self.probe.members.iter().zip(&self.members);
        peers.into_iter().find(|peer| said().any(|(it, facts)| it.address.name == peer.address.name && holds(facts)))
    }

    async fn send(&self, call: &Call, usual_method: &str, about: &Peer) -> Verdict {
        let successor = self.find(successors(self.probe, about), |facts| facts.trouble.is_none());
        let successor = successor.ok_or("no other member is ready");
        let has_left = self.probe.members.iter().all(|peer| peer.address.name != about.address.name);
        let recipient = match call.to {
            Recipient::Leader => {
                self.find(self.probe.members.iter().collect(), |it| it.is_leader).ok_or("no member leads")?
            }
            Recipient::Member if !has_left => about,
            _ => successor?,
        };
        let fill = |text: &String| match about.address.fill_in(text) {
            text if text.contains("{successor}") => successor.map(|it| text.replace("{successor}", &it.address.name)),
            text => Ok(text),
        };
        let (status, text, errors, is_success) = match (&call.http, &call.exec) {
            (Some(http), _) => {
                let mut connection = recipient.policy.connection.clone();
                connection.port = http.port.clone().or(connection.port);
                let mut request = http::Request::builder().method(http.method.as_deref().unwrap_or(usual_method));
                for (name, value) in &http.headers {
                    request = request.header(name, fill(value)?);
                }
                let request =
                    request.uri(fill(&http.path)?).body(http.body.as_ref().map(fill).transpose()?.unwrap_or_default());
                let request = request.map_err(|error| error.to_string())?;
                let (head, text) =
                    self.link.endpoint(recipient, &connection, 80).await?.http(request).await?.into_parts();
                (head.status.as_u16().into(), text, String::new(), head.status.is_success())
            }
            (None, Some(exec)) => {
                let command = exec.command.iter().map(fill).collect::<Result<Vec<_>, _>>()?;
                let output = self.link.exec(recipient, exec.container.as_deref(), &command).await?;
                (output.code.into(), output.stdout, output.stderr, output.code == 0)
            }
            (None, None) => return Err("the call has neither http nor exec".into()),
        };
        let reply = format!("{} answers {status}: {text} {errors}", recipient.address.name);
        let holds = match call.expect.clone() {
            None => Ok(is_success),
            Some(condition) => {
                // It may work for a tenth of a second, and other applications share this thread.
                let address = about.address.clone();
                let verdict = tokio::task::spawn_blocking(move || condition.holds(status, &text, &address));
                verdict.await.map_err(|error| error.to_string())?
            }
        };
        // To be turned away is no answer to the question, unless the condition says that this status is a yes.
        let is_turned_away = call.http.is_some() && matches!(status, 401 | 403 | 407);
        if is_turned_away && !(holds == Ok(true) && call.expect.as_ref().is_some_and(Condition::reads_status)) {
            return Err(reply);
        }
        Ok(if holds? { Ok(()) } else { Err(reply) })
    }
}

/// A member that is ready has to answer. One that is not may fail to, and then nothing is known of it.
fn answer(verdict: Option<Verdict>, facts: &MemberFacts) -> Result<Option<bool>, String> {
    match verdict {
        Some(Err(why)) if facts.trouble.is_none() => Err(why),
        verdict => Ok(verdict.and_then(|verdict| Some(verdict.ok()?.is_ok()))),
    }
}
