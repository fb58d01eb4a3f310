//! What a case needs of its hosts, asked before anything is leased.

use super::facts::Facts;
use super::{Halt, Run};
use crate::agent::protocol::Program;
use crate::model::Role;
use crate::model::exit::{ENODATA, Exit};
use crate::model::join_words;
use crate::plan::Case;
use crate::plan::launch::{Launch, process_specs};
use crate::plan::launcher::Launcher;
use crate::plan::site::Seat;
use crate::suite::spec::Requirement;
use crate::suite::template::Scope;
use crate::yaml::Either;

/// The default reason for a skip, where a requirement is not met.
type Unmet = Result<Option<String>, Halt>;

impl Program {
    fn without_wrapper(self, name: &str) -> Self {
        Self { argv: vec![name.to_owned()], ..self }
    }
}

pub struct Needs<'a> {
    run: &'a Run,
    case: &'a Case,
    requirements: Vec<(Seat, Scope, Requirement)>,
    launches: Vec<Launch>,
}

impl<'a> Needs<'a> {
    pub fn of(run: &'a Run, case: &'a Case, seats: &[Seat]) -> Result<Self, Halt> {
        let mut launches = run.site.preview(case, seats)?;
        launches.dedup_by_key(|launch| (launch.seat.role, launch.seat.host));
        let mut requirements = Vec::new();
        for launch in &mut launches {
            let seat = launch.seat;
            if case.uses("program_dir")
                && let Some(path) =
                    run.hosts[seat.host].find(&run.program_of(launch).without_wrapper(&launch.program))?
            {
                launch.grant.program_dir = path.rsplit_once('/').unwrap_or_default().0.to_owned();
            }
            let scope = run.site.launch_scope(case, seats, seat, &launch.grant);
            for written in process_specs(case, seat.role, &scope)
                .map_err(Halt::error)?
                .iter()
                .flat_map(|spec| spec.requires.iter())
            {
                let requirement = match written {
                    Either::Short(program) => Requirement { program: Some(program.clone()), ..Requirement::default() },
                    Either::Long(requirement) => requirement.clone(),
                };
                requirements.push((seat, scope.clone(), requirement));
            }
        }
        Ok(Self { run, case, requirements, launches })
    }

    /// A requirement guards the test's own programs, so it is asked first. The provider comes
    /// last: asking for it needs libfabric, whose absence must not look like a missing provider.
    pub fn check(&self) -> Result<(), Halt> {
        self.devices()?;
        self.launcher()?;
        self.each(Self::expression)?;
        self.each(Self::program)?;
        self.each(Self::command)?;
        self.own_programs()?;
        self.each(Self::provider)
    }

    pub fn program_dir(&self, seat: &Seat) -> String {
        let own = self.launches.iter().find(|launch| (launch.seat.role, launch.seat.host) == (seat.role, seat.host));
        own.map(|launch| launch.grant.program_dir.clone()).unwrap_or_default()
    }

    fn devices(&self) -> Result<(), Halt> {
        super::devices::require(self.run, self.launches.iter().map(|launch| launch.seat))
    }

    fn launcher(&self) -> Result<(), Halt> {
        let launcher = Launcher::of(self.case)?;
        let hosts = match launcher {
            Launcher::Builtin => 0,
            Launcher::Mpirun | Launcher::Srun => 1,
            Launcher::Torchrun => self.launches.len(),
        };
        for seat in self.launches.iter().map(|launch| launch.seat).filter(|seat| seat.role == Role::Rank).take(hosts) {
            if let Some(absence) = self.absence(seat, &self.run.program(seat.host, vec![launcher.name().to_owned()]))? {
                return Err(Halt::skip(absence));
            }
        }
        Ok(())
    }

    /// The part of `check` that runs none of the suite's commands.
    pub fn check_installed(&self) -> Result<(), Halt> {
        self.devices()?;
        self.launcher()?;
        self.each(Self::program)?;
        self.own_programs()
    }

    fn each(&self, unmet: fn(&Self, Seat, &Scope, &Requirement) -> Unmet) -> Result<(), Halt> {
        for (seat, scope, requirement) in &self.requirements {
            if let Some(reason) = unmet(self, *seat, scope, requirement)? {
                let written =
                    requirement.reason.as_ref().map(|reason| reason.fill(scope)).transpose().map_err(Halt::error)?;
                return Err(Halt::skip(written.unwrap_or(reason)));
            }
        }
        Ok(())
    }

    fn program(&self, seat: Seat, scope: &Scope, requirement: &Requirement) -> Unmet {
        let Some(name) = &requirement.program else { return Ok(None) };
        let program = self.on_host(seat, vec![name.fill(scope).map_err(Halt::error)?]);
        Ok(self.absence(seat, &program)?.map(|absence| self.with_remedy(absence)))
    }

    fn command(&self, seat: Seat, scope: &Scope, requirement: &Requirement) -> Unmet {
        let Some(check) = &requirement.check else { return Ok(None) };
        let program = self.on_host(seat, check.fill(scope).map_err(Halt::error)?);
        if let Some(absence) = self.absence(seat, &program)? {
            return Ok((!requirement.if_installed).then_some(absence));
        }
        let host = &self.run.hosts[seat.host];
        let answer = host.ask_once(&program)?;
        let said = format!("`{}` on {}: {}", join_words(&program.argv), host.spec.name, answer.summary());
        match answer.exit {
            Exit::Code(code) if (code != 0) == requirement.fails => Ok(None),
            Exit::Code(_) => {
                Ok(Some(format!("requires {}{said}", if requirement.fails { "a failure of " } else { "" })))
            }
            Exit::Signal(_) => Err(Halt::error(format!("a check crashed: {said}"))),
        }
    }

    fn expression(&self, _: Seat, scope: &Scope, requirement: &Requirement) -> Unmet {
        let Some(expr) = &requirement.expr else { return Ok(None) };
        let seats: Vec<Seat> = self.launches.iter().map(|launch| launch.seat).collect();
        Ok(Facts::new(self.run, self.case, &seats).unmet(expr, scope)?.map(|unmet| format!("requires {unmet}")))
    }

    fn provider(&self, seat: Seat, scope: &Scope, requirement: &Requirement) -> Unmet {
        let (Some(name), Some(check)) = (&requirement.provider, &self.run.fixtures.providers.check) else {
            return Ok(None);
        };
        let name = name.fill(scope).map_err(Halt::error)?;
        let argv = check.fill(&scope.with([("provider", name.as_str().into())])).map_err(Halt::error)?;
        let (host, program) = (&self.run.hosts[seat.host], self.run.program(seat.host, argv));
        if let Some(absence) = self.absence(seat, &program)? {
            return Ok(Some(format!("requires the provider {name}, but {absence}")));
        }
        let answer = host.ask_once(&program)?;
        match answer.exit {
            Exit::SUCCESS => Ok(None),
            Exit::Code(ENODATA) => Ok(Some(format!("no {name} provider on {}", host.spec.name))),
            _ => {
                Err(Halt::error(format!("`{}` on {}: {}", join_words(&program.argv), host.spec.name, answer.summary())))
            }
        }
    }

    fn own_programs(&self) -> Result<(), Halt> {
        // A program in the case's own directory does not exist before the case does, and a fixture may make one.
        if !self.case.test.fixtures.is_empty() {
            return Ok(());
        }
        for launch in self.launches.iter().filter(|launch| !launch.is_run_from(&launch.grant.tmp)) {
            let program = self.run.program_of(launch).without_wrapper(&launch.program);
            match self.absence(launch.seat, &program)?.map(|absence| self.with_remedy(absence)) {
                Some(absence) if self.run.settings.user_selected => {
                    return Err(Halt::error(format!("{absence}; to skip it instead, list it under `requires`")));
                }
                Some(absence) => return Err(Halt::skip(absence)),
                None => {}
            }
        }
        Ok(())
    }

    fn on_host(&self, seat: Seat, mut argv: Vec<String>) -> Program {
        if let Some(name) = argv.first_mut() {
            *name = self.run.site.program(self.case, seat.host, name);
        }
        self.run.program(seat.host, argv)
    }

    fn absence(&self, seat: Seat, program: &Program) -> Result<Option<String>, Halt> {
        let (host, name) = (&self.run.hosts[seat.host], program.argv.first().map_or("", String::as_str));
        Ok(host.find(program)?.is_none().then(|| format!("{name} is not installed on {}", host.spec.name)))
    }

    fn with_remedy(&self, absence: String) -> String {
        let remedy = self.case.get(|spec| spec.remedy.as_deref()).unwrap_or("install it, or pass --binpath");
        format!("{absence}: {remedy}")
    }
}
