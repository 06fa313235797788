mod asking;
mod failures;
mod first_run;
mod ownership;
mod relay;
mod sdk;
mod strict;
mod tools;
