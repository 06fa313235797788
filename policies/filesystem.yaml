# For the reference filesystem server and others with its tool names. This pack only tightens.
# Paths are judged by their text: a symbolic link can still lead elsewhere.
rules:
  - name: filesystem-no-credentials
    tools:
      - "read_{file,text_file,media_file,multiple_files}"
      - "{write,edit,move,copy,delete,search}_{file,files}"
      - "{list,create}_directory*"
      - directory_tree
      - get_file_info
    when: >-
      ([args.?path.orValue(""), args.?source.orValue(""), args.?destination.orValue("")] + args.?paths.orValue([]))
      .exists(p,
        p.matches(r"(?is)(^|[/\\])(\.env(\.(local|prod\w*|staging|dev\w*))*|id_(rsa|ecdsa|ed25519))([/\\].*\.\.)?[\s./\\]*$") ||
        any_path_inside(p, [".ssh", ".aws", ".gnupg", ".kube", ".azure", ".config/gcloud", ".config/gh",
          ".docker/config.json", ".netrc", ".npmrc", ".pypirc", ".git-credentials", "etc/shadow"]))
    action: deny
    message: This path holds credentials. Ask the user for what you need from it.

  - name: filesystem-startup-files-need-approval
    tools: ["{write,edit,move,copy,delete}_{file,files}", create_directory]
    when: >-
      ([args.?path.orValue(""), args.?source.orValue(""), args.?destination.orValue("")] + args.?paths.orValue([]))
      .exists(p, any_path_inside(p.trim(), [".git", ".github/workflows", ".vscode", ".cursor", ".claude", ".mcp.json",
        ".bashrc", ".bash_profile", ".zshrc", ".profile", ".gitconfig", "Library/LaunchAgents", ".config/autostart"]))
    action: approve
    message: What is written here runs later without anyone asking.

  - name: filesystem-no-secrets-written
    tools: [write_file, edit_file]
    when: has_secret(args)
    action: approve
    message: The content holds what looks like a token or a private key.
