# For the reference git server, and servers that add push, clean and the like. This pack only tightens.
rules:
  - name: git-no-options-as-names
    tools: git_*
    when: >-
      [args.?target.orValue(""), args.?revision.orValue(""), args.?branch_name.orValue(""), args.?branch.orValue("")]
      .exists(name, name.trim().startsWith("-"))
    action: deny
    message: A revision or branch can't start with a dash, since git would take it for an option.

  - name: git-no-force-push
    tools: git_push
    when: >-
      args.?force.orValue(false) || args.?mirror.orValue(false) ||
      args.?branch.orValue("").trim().matches("^[+:]") || args.?refspec.orValue("").trim().matches("^[+:]")
    action: deny
    message: Forced pushes destroy other people's commits. Push to a new branch instead.

  - name: git-discarding-needs-approval
    tools: [git_checkout, git_switch, git_restore, git_stash]
    when: >-
      tool.name == "git_restore" || args.?force.orValue(false) ||
      args.?branch_name.orValue("").trim().matches(r"^[.:/]|[*?]|/\.?$") || args.?mode.orValue("") in ["drop", "clear"]
    action: approve
    message: This discards work that was never committed.

  - name: git-no-staged-credentials
    tools: git_add
    when: >-
      args.?files.orValue([]).exists(file,
        file.matches(r"(?i)(^|[/\\])(\.env(\.(local|prod\w*|staging|dev\w*))*|id_(rsa|ecdsa|ed25519)|[^/\\]*\.(pem|p12|key))$"))
    action: approve
    message: This file usually holds credentials.
