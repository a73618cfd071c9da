import argparse

from soak import jobs, kills, traffic


def main() -> None:
    parser = argparse.ArgumentParser("./dev soak")
    parser.add_argument("--seconds", type=float, default=600, help="of mixed traffic")
    parser.add_argument("--job-seconds", type=float, default=300, help="of sequences and ensembles")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--kills", type=int, default=100)
    arguments = parser.parse_args()
    if arguments.seconds > 0:
        traffic.run(arguments.seconds, arguments.clients)
    if arguments.job_seconds > 0:
        jobs.run(arguments.job_seconds, arguments.clients)
    kills.during_uploads(arguments.kills)
    kills.during_updates(arguments.kills)


if __name__ == "__main__":
    main()
